CREATE TABLE departures (
    origin text,
    hour timestamptz,
    flights integer NOT NULL,
    miles integer NOT NULL,
    PRIMARY KEY (origin, hour)
);
