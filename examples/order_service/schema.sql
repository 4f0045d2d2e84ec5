CREATE TABLE customers (id bigint PRIMARY KEY, name text, balance numeric NOT NULL DEFAULT 0);
CREATE TABLE booked (eid uuid PRIMARY KEY);
