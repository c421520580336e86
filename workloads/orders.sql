-- Several seconds of SQLite, in phases that each have their own hot functions. It times itself.
CREATE TABLE began AS SELECT julianday('now') AS day;
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, price REAL, note TEXT);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1500000)
INSERT INTO orders SELECT i, i * 7919 % 50021, i * 31 % 1000 / 8.0, printf('order %x', i * 2654435761 % 1000003) FROM n;
CREATE INDEX by_customer ON orders (customer, price);
CREATE INDEX by_note ON orders (note);
UPDATE orders SET price = price + 1 WHERE note LIKE '%7a%';
SELECT COUNT(*), round(total(spent)) FROM (SELECT total(price) AS spent FROM orders GROUP BY customer);
SELECT COUNT(*) FROM orders a JOIN orders b ON a.note = b.note WHERE a.id % 4 = 0 AND a.price < b.price;
SELECT sum(place) FROM (SELECT rank() OVER (PARTITION BY customer ORDER BY price) AS place FROM orders WHERE id < 500000);
SELECT sum(json_extract(json_object('id', id, 'note', note), '$.id')) FROM orders;
DELETE FROM orders WHERE id % 5 = 0;
SELECT 'inner=' || ((julianday('now') - day) * 86400) FROM began;
