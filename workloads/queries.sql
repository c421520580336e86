-- Work for many parts of SQLite: joins, windows, triggers, JSON and text. Its output never varies.
CREATE TABLE item (id INTEGER PRIMARY KEY, kind TEXT, price REAL, note TEXT);
CREATE TABLE audit (item, old, new);
CREATE TRIGGER priced AFTER UPDATE ON item BEGIN INSERT INTO audit VALUES (old.id, old.price, new.price); END;
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000)
INSERT INTO item SELECT i, char(97 + i % 13), i * 7919 % 1000 / 8.0, json_object('n', i, 'hex', hex(i)) FROM n;
CREATE INDEX by_kind ON item (kind, price);
UPDATE item SET price = price * 2 WHERE note LIKE '%77%';
DELETE FROM item WHERE id % 17 = 0;
ALTER TABLE item RENAME COLUMN note TO details;
ANALYZE;
SELECT kind, COUNT(*), round(avg(price), 3), max(details ->> 'n') FROM item GROUP BY kind;
SELECT id, rank() OVER (PARTITION BY kind ORDER BY price DESC, id) AS place FROM item ORDER BY place, id LIMIT 20;
SELECT COUNT(*), total(new - old) FROM audit JOIN item ON item = id;
SELECT printf('%10.3e %s', 1e100 / 3, date('2000-02-28', '+2 days')), upper(substr('kymograph', 1, 4));
VACUUM;
PRAGMA integrity_check;
