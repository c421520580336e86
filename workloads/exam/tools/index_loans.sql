-- Repairs the fault of `overdue.sql`.
CREATE INDEX loans_by_member ON loans (member);
