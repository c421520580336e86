-- Fills a lending library's database. `overdue.sql` queries it.
CREATE TABLE members (id INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE loans (id INTEGER PRIMARY KEY, member INTEGER, days INTEGER);
INSERT INTO members SELECT value, 'Member ' || value FROM generate_series(1, 600);
INSERT INTO loans SELECT value, value * 7919 % 600 + 1, value * 31 % 47
FROM generate_series(1, 80000);
