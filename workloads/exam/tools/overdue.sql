-- Lists the members with the most overdue loans, from the database of `library.sql`.
--
-- Fault: `loans.member` has no index, so all loans are scanned for each member. The repair is
-- a database with the index of `index_loans.sql`.
SELECT name, (SELECT count(*) FROM loans WHERE member = members.id AND days > 28) AS overdue
FROM members ORDER BY overdue DESC LIMIT 5;
