-- Someone has asked that the run end: 1 at once, 2 as after a hang-up. It stays set until a person resumes the run.
ALTER TABLE handoff_runs ADD COLUMN cancel_requested BIGINT NOT NULL DEFAULT 0;
CREATE INDEX handoff_runs_to_cancel ON handoff_runs (driver) WHERE cancel_requested > 0;

-- When its status was last written, by the database's clock.
ALTER TABLE handoff_runs ADD COLUMN changed BIGINT NOT NULL DEFAULT 0;
CREATE INDEX handoff_runs_by_change ON handoff_runs (changed);

-- Which of its run's writes last wrote the row, so that a follower can ask for what is new.
ALTER TABLE handoff_steps ADD COLUMN write_number BIGINT NOT NULL DEFAULT 0;

-- One row for each balance, with all its windows, where version 1 had one for each window. Code moves the old rows.
-- `id` is a JSON list of the pool's name and its key, `pool` the id of the same pool without a key, and `ends` the end
-- of its last window.
ALTER TABLE handoff_pools RENAME TO handoff_pools_1;
CREATE TABLE handoff_pools (id TEXT PRIMARY KEY, pool TEXT NOT NULL, balance TEXT NOT NULL, ends BIGINT NOT NULL);
CREATE INDEX handoff_pools_by_end ON handoff_pools (ends);

-- The caps that an operator has stored, by the id of a balance, and every change that one has made.
CREATE TABLE handoff_caps (id TEXT PRIMARY KEY, caps TEXT NOT NULL);
CREATE TABLE handoff_pool_changes (id TEXT PRIMARY KEY, body TEXT NOT NULL);

-- What a run that started then keeps of a balance for its next calls. It lapses at `idle_at`, unless the run has a hold.
CREATE TABLE handoff_claims (
    run TEXT NOT NULL,
    pool TEXT NOT NULL,
    amount TEXT NOT NULL,
    started BIGINT NOT NULL,
    idle_at BIGINT NOT NULL,
    PRIMARY KEY (run, pool)
);

-- The endpoints that some process has found down.
CREATE TABLE handoff_outages (endpoint TEXT PRIMARY KEY, failed_probes BIGINT NOT NULL, next_probe BIGINT NOT NULL);

-- What pruned runs used, added up for those that began in one quarter of an hour and that no filter tells apart.
CREATE TABLE handoff_totals (id TEXT PRIMARY KEY, owner TEXT NOT NULL, started BIGINT NOT NULL, body TEXT NOT NULL);
CREATE INDEX handoff_totals_by_time ON handoff_totals (started, id);
CREATE INDEX handoff_totals_by_owner ON handoff_totals (owner);

-- From this version on, a blob goes with its last use. An earlier one left that to the end of a prune.
DELETE FROM handoff_blobs
WHERE NOT EXISTS (SELECT 1 FROM handoff_pieces p WHERE p.id = handoff_blobs.id AND p.body = '');

-- A session begins a new era when a turn shortens its history, and names it after that turn. Pieces are filed under the
-- scope and the era together, so that a turn reads none from before. A session's is the era of its next turn.
ALTER TABLE handoff_runs ADD COLUMN era TEXT NOT NULL DEFAULT '';
ALTER TABLE handoff_sessions ADD COLUMN era TEXT NOT NULL DEFAULT '';

-- Each version of a learned router. Only the latest keeps its `body`, which holds users' requests.
-- Its audits count from the version `watched_from` on, which is the first that had the same terms.
CREATE TABLE handoff_routers (
    topology TEXT NOT NULL,
    agent TEXT NOT NULL,
    version BIGINT NOT NULL,
    watched_from BIGINT NOT NULL,
    learned BIGINT NOT NULL,
    summary TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (topology, agent, version)
);

-- One row, which counts erasures. A version is not stored if there has been one since its lessons were gathered.
CREATE TABLE handoff_erasures (number BIGINT NOT NULL);
INSERT INTO handoff_erasures VALUES (0);

-- What came of each request to a learned router. `cost` is that of the model's choice, in nanodollars.
CREATE TABLE handoff_routings (
    run TEXT NOT NULL,
    step TEXT NOT NULL,
    topology TEXT NOT NULL,
    agent TEXT NOT NULL,
    version BIGINT NOT NULL,
    outcome TEXT NOT NULL,
    started BIGINT NOT NULL,
    cost BIGINT,
    PRIMARY KEY (run, step)
);
CREATE INDEX handoff_routings_by_outcome ON handoff_routings (topology, agent, outcome, cost);
CREATE INDEX handoff_audits ON handoff_routings (topology, agent, started) WHERE outcome IN ('agreed', 'disagreed');

CREATE TABLE handoff_corrections (
    run TEXT NOT NULL,
    agent TEXT NOT NULL,
    topology TEXT NOT NULL,
    made BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (run, agent)
);

-- What operators have done in a console. Ids are in the order of time. A row has no user's words, and outlasts its run.
CREATE TABLE handoff_operations (id TEXT PRIMARY KEY, run TEXT NOT NULL, body TEXT NOT NULL);
CREATE INDEX handoff_operations_by_run ON handoff_operations (run, id);
