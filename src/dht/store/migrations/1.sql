CREATE TABLE inspections (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, image TEXT, part TEXT, lot TEXT, station TEXT,
    model TEXT NOT NULL, decision TEXT NOT NULL, label TEXT, unfamiliar INTEGER NOT NULL,
    result TEXT NOT NULL, queued TEXT, correction TEXT, reviewed TEXT
);
CREATE INDEX awaiting ON inspections (id) WHERE queued IS NOT NULL AND reviewed IS NULL;
CREATE INDEX corrected ON inspections (id) WHERE reviewed IS NOT NULL;
CREATE INDEX by_model ON inspections (model, id);

CREATE TABLE images (
    id INTEGER PRIMARY KEY REFERENCES inspections, kept INTEGER NOT NULL, size INTEGER NOT NULL,
    heat_rows INTEGER NOT NULL, region TEXT, heat BLOB NOT NULL, content BLOB NOT NULL
);
CREATE INDEX droppable ON images (id, size) WHERE NOT kept;

CREATE TABLE models (hash TEXT PRIMARY KEY, path TEXT NOT NULL, since TEXT NOT NULL);

CREATE TABLE files (
    id INTEGER PRIMARY KEY REFERENCES inspections, results BLOB NOT NULL, path BLOB NOT NULL,
    inode TEXT NOT NULL, size INTEGER NOT NULL, modified INTEGER NOT NULL, digest TEXT NOT NULL,
    unwritten_at INTEGER, unsent INTEGER NOT NULL
);
CREATE INDEX by_path ON files (path);
CREATE INDEX by_stamp ON files (modified);
CREATE INDEX unsent ON files (id) WHERE unsent;
