-- Someone has asked that the run end. It stays set until a person resumes the run.
ALTER TABLE handoff_runs ADD COLUMN cancel_requested BIGINT NOT NULL DEFAULT 0;
CREATE INDEX handoff_runs_to_cancel ON handoff_runs (driver) WHERE cancel_requested = 1;

-- When its status was last written, by the database's clock.
ALTER TABLE handoff_runs ADD COLUMN changed BIGINT NOT NULL DEFAULT 0;
CREATE INDEX handoff_runs_by_change ON handoff_runs (changed);

-- Which of its run's writes last wrote the row, so that a follower can ask for what is new.
ALTER TABLE handoff_steps ADD COLUMN write_number BIGINT NOT NULL DEFAULT 0;

CREATE INDEX handoff_pools_by_end ON handoff_pools (ends);

-- From this version on, a blob goes with its last use. An earlier one left that to the end of a prune.
DELETE FROM handoff_blobs
WHERE NOT EXISTS (SELECT 1 FROM handoff_pieces p WHERE p.id = handoff_blobs.id AND p.body = '');
