-- An answer that came from somebody who had not seen another's is kept, but does not count.
ALTER TABLE answers ADD COLUMN counts INTEGER NOT NULL DEFAULT 1;
CREATE INDEX answers_by_operator ON answers (operator);

-- Which page has a waiting part on its screen, or (not `shown`) has loaded it to show next.
CREATE TABLE claims (
    inspection INTEGER PRIMARY KEY REFERENCES inspections, page TEXT NOT NULL, operator TEXT,
    shown INTEGER NOT NULL, until TEXT NOT NULL
);

DROP INDEX awaiting;
CREATE INDEX awaiting ON inspections (id, product, cycle, queued, reviewed)
    WHERE queued IS NOT NULL AND reviewed IS NULL;

-- The order of a product's classes, which gives each its digit key. Only ever appended to.
CREATE TABLE classes (
    id INTEGER PRIMARY KEY, product TEXT NOT NULL, label TEXT NOT NULL, UNIQUE (product, label)
);

-- One recent passed image of each product and view, to show beside a doubtful one.
CREATE TABLE good_parts (
    product TEXT NOT NULL, view TEXT NOT NULL, inspection INTEGER NOT NULL REFERENCES inspections,
    content BLOB NOT NULL, PRIMARY KEY (product, view)
);

-- Of the views of one part, all but the worst are outranked, so that a part counts once.
ALTER TABLE inspections ADD COLUMN outranked INTEGER NOT NULL DEFAULT 0;

-- A search by any mix of these reads the index alone, and never the long rows.
DROP INDEX by_time;
CREATE INDEX by_time ON inspections (
    time, id, decision, label, correction, product, station, lot, outranked, queued, reviewed,
    part, image
);

-- Images by quarter of an hour since 1970, which every time zone's days are made of. An empty text
-- stands for null, and `class` is the last answer's label or else the model's. Triggers keep it
-- true, whichever program writes to the log.
CREATE TABLE tallies (
    quarter INTEGER NOT NULL, decision TEXT NOT NULL, class TEXT NOT NULL, product TEXT NOT NULL,
    station TEXT NOT NULL, lot TEXT NOT NULL, outranked INTEGER NOT NULL, images INTEGER NOT NULL,
    PRIMARY KEY (quarter, decision, class, product, station, lot, outranked)
) WITHOUT ROWID;
CREATE VIEW tallied AS
    SELECT id, time, ifnull(strftime('%s', time) / 900, 0) AS quarter, decision,
        coalesce(correction, label, '') AS class, ifnull(product, '') AS product,
        ifnull(station, '') AS station, ifnull(lot, '') AS lot, outranked, 1 AS images
    FROM inspections;
INSERT INTO tallies
    SELECT quarter, decision, class, product, station, lot, outranked, COUNT(*) FROM tallied
    GROUP BY 1, 2, 3, 4, 5, 6, 7;

-- Inserting here adds `change` to an inspection's tally. SQLite has no other kind of procedure.
CREATE VIEW recount AS SELECT NULL AS inspection, NULL AS change WHERE 0;
CREATE TRIGGER recounting INSTEAD OF INSERT ON recount BEGIN
    INSERT INTO tallies
        SELECT quarter, decision, class, product, station, lot, outranked, new.change FROM tallied
        WHERE id = new.inspection
        ON CONFLICT (quarter, decision, class, product, station, lot, outranked)
        DO UPDATE SET images = images + excluded.images;
END;
CREATE TRIGGER tally_added AFTER INSERT ON inspections BEGIN
    INSERT INTO recount VALUES (new.id, 1);
    UPDATE inspections SET outranked = 1 WHERE cycle = new.cycle AND NOT outranked AND id != (
        SELECT id FROM inspections WHERE cycle = new.cycle
        ORDER BY instr('error reject review pass', decision), id LIMIT 1
    );
END;
CREATE TRIGGER tally_changing
BEFORE UPDATE OF time, decision, label, correction, product, station, lot, outranked ON inspections
BEGIN
    INSERT INTO recount VALUES (old.id, -1);
END;
CREATE TRIGGER tally_changed
AFTER UPDATE OF time, decision, label, correction, product, station, lot, outranked ON inspections
BEGIN
    INSERT INTO recount VALUES (new.id, 1);
END;
CREATE TRIGGER tally_deleting BEFORE DELETE ON inspections BEGIN
    INSERT INTO recount VALUES (old.id, -1);
END;
