-- Times are milliseconds since 1970. An empty text stands for none.

CREATE TABLE handoff_runs (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    session TEXT NOT NULL,
    -- Whose pieces it uses: its session's, or its own.
    scope TEXT NOT NULL,
    topology TEXT NOT NULL,
    started BIGINT NOT NULL,
    status TEXT NOT NULL,
    -- The process that drives it, and the token that each of its writes must match.
    driver TEXT NOT NULL,
    lease TEXT NOT NULL,
    source TEXT NOT NULL,
    summary TEXT NOT NULL,
    request TEXT NOT NULL,
    history TEXT NOT NULL,
    ending TEXT NOT NULL
);
CREATE INDEX handoff_runs_by_time ON handoff_runs (started);
CREATE INDEX handoff_runs_by_status ON handoff_runs (status, started);
CREATE INDEX handoff_runs_by_owner ON handoff_runs (owner, started);
CREATE INDEX handoff_runs_by_scope ON handoff_runs (scope);

-- The agents that a run came to, and its labels.
CREATE TABLE handoff_tags (run TEXT NOT NULL, tag TEXT NOT NULL, started BIGINT NOT NULL, PRIMARY KEY (run, tag));
CREATE INDEX handoff_tags_by_tag ON handoff_tags (tag, started);

CREATE TABLE handoff_steps (run TEXT NOT NULL, step TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (run, step));
CREATE TABLE handoff_decisions (run TEXT NOT NULL, item TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (run, item));

-- A piece with an empty body says that its scope uses the blob of that id.
CREATE TABLE handoff_pieces (scope TEXT NOT NULL, id TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (scope, id));
CREATE INDEX handoff_pieces_of_blobs ON handoff_pieces (id) WHERE body = '';
CREATE TABLE handoff_blobs (id TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE handoff_sources (id TEXT PRIMARY KEY, body TEXT NOT NULL);

-- `run` is the latest turn, and `history` what the completed turns said.
CREATE TABLE handoff_sessions (scope TEXT PRIMARY KEY, run TEXT NOT NULL, history TEXT NOT NULL);

-- An amount is a JSON list of picodollars, tokens, calls and nanoseconds, which no integer column could hold.
CREATE TABLE handoff_pools (id TEXT PRIMARY KEY, spent TEXT NOT NULL, held TEXT NOT NULL, ends BIGINT NOT NULL);
CREATE TABLE handoff_holds (
    run TEXT NOT NULL,
    step TEXT NOT NULL,
    pool TEXT NOT NULL,
    amount TEXT NOT NULL,
    PRIMARY KEY (run, step, pool)
);

CREATE TABLE handoff_drivers (id TEXT PRIMARY KEY, alive_until BIGINT NOT NULL);
