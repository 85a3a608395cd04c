"""The inspection log: one SQLite file that the service and the hot folder share."""

from pathlib import Path

from dht.store.answers import Answers
from dht.store.classes import Classes
from dht.store.database import Database
from dht.store.deliveries import Deliveries
from dht.store.events import Events
from dht.store.good_parts import GoodParts
from dht.store.history import History
from dht.store.images import Images
from dht.store.inspections import Inspections
from dht.store.queue import Queue
from dht.store.releases import Releases


class Log:
    """Opening makes the file, or upgrades it. `keep_bytes` is the room for rejects' images."""

    def __init__(self, path: Path, keep_bytes: float = 1e9) -> None:
        self.path, self.db = path, Database(path)
        self.identity: str = self.db.rows("SELECT identity FROM log")[0][0]
        self.images = Images(self.db, keep_bytes)
        self.good_parts = GoodParts(self.db, self.images)
        self.inspections = Inspections(self.db, self.images, self.good_parts)
        self.history = History(self.db, self.inspections)
        self.queue = Queue(self.db)
        self.classes = Classes(self.db)
        self.answers = Answers(self.db, self.images)
        self.releases = Releases(self.db)
        self.events = Events(self.db)
        self.deliveries = Deliveries(self.db)

    def close(self) -> None:
        self.db.close()
