-- A data file of format 2. Its artifact's bytes are in format-1-artifacts/.
PRAGMA application_id = 1751742029;
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE artifacts (
    space TEXT NOT NULL, id TEXT NOT NULL, scope TEXT,
    blob TEXT NOT NULL, -- the name of the file that holds the bytes
    meta BLOB NOT NULL, -- ArtifactMeta
    UNIQUE (space, id)
);
INSERT INTO artifacts VALUES('hivedacme','run.r.report','run/r','4fbac205ab55409bb744134687b1d0e7',X'0a0c72756e2e722e7265706f727410092240353636313136323634363633306263643333643930343962633239306336393762353363613231623637633536383631666337373937613462613364663465302a140a0b68697665642d73636f7065120572756e2f7232060880e2cfaa06');
CREATE TABLE events (
    space TEXT NOT NULL, cursor INTEGER NOT NULL, id TEXT NOT NULL, session_id TEXT NOT NULL,
    role TEXT NOT NULL, type TEXT NOT NULL, dedup_key TEXT, time INTEGER NOT NULL,
    deleted_at INTEGER,
    event BLOB NOT NULL -- Event, as it was appended
);
INSERT INTO events VALUES('hivedacme',1,'8b60f056-54cb-4ccf-be1b-fdc01fe09cf8','run/r/s','','note','run/r/s/1',1700000000000000,1700000000000000,X'0a2438623630663035362d353463622d346363662d626531622d66646330316665303963663810011a060880e2cfaa0622046e6f74652a036f6c6432140a0b68697665642d73636f7065120572756e2f72420772756e2f722f73');
INSERT INTO events VALUES('hivedacme',2,'9fc8f58c-857f-41d1-b63f-0f605456d7e0','run/r/s','','note',NULL,1700000000000000,NULL,X'0a2439666338663538632d383537662d343164312d623633662d30663630353435366437653010021a060880e2cfaa0622046e6f74652a036e657732140a0b68697665642d73636f7065120572756e2f72420772756e2f722f734a2438623630663035362d353463622d346363662d626531622d666463303166653039636638');
CREATE TABLE kv (
    space TEXT NOT NULL, key TEXT NOT NULL, expires_at INTEGER,
    item BLOB NOT NULL, -- KVItem, without its value
    value BLOB NOT NULL,
    UNIQUE (space, key)
);
INSERT INTO kv VALUES('hivedacme','run/r/plan',NULL,X'0a0a72756e2f722f706c616e1a060880e2cfaa06280232140a0b68697665642d73636f7065120572756e2f7232060a0161120131',X'7365636f6e64');
CREATE TABLE leases (
    space TEXT NOT NULL, key TEXT NOT NULL, expires_at INTEGER NOT NULL,
    handle BLOB NOT NULL, -- LeaseHandle
    UNIQUE (space, key)
);
INSERT INTO leases VALUES('hivedacme','run/r/lock',1700000030000000,X'0a2431353662363739362d303361612d343863392d623836612d366565656336393330653831120568697665641a0a72756e2f722f6c6f636b22060880e2cfaa062a06089ee2cfaa0632140a0b68697665642d73636f7065120572756e2f72');
CREATE TABLE spent_cursors (space TEXT PRIMARY KEY, cursor INTEGER NOT NULL);
CREATE TABLE attempts (
    colony TEXT NOT NULL, run TEXT NOT NULL,
    attempt INTEGER NOT NULL, -- the last that `local()` gave out
    PRIMARY KEY (colony, run)
) WITHOUT ROWID;
INSERT INTO attempts VALUES('acme','r',7);
CREATE TABLE records (
    number INTEGER PRIMARY KEY, -- its rowid in record_terms
    space TEXT NOT NULL, id TEXT NOT NULL, scope TEXT, version INTEGER NOT NULL,
    created_at INTEGER NOT NULL, valid_from INTEGER NOT NULL, valid_to INTEGER, deleted_at INTEGER,
    dimensions INTEGER, -- of the vector that was sent with it, if one was
    metadata TEXT NOT NULL, -- JSON
    direction BLOB NOT NULL, -- the vector at unit length, in little-endian float32
    terms TEXT NOT NULL, -- the content's terms, each after a space
    record BLOB NOT NULL, -- Record, as it was sent
    UNIQUE (space, id)
);
INSERT INTO records VALUES(1,'hivedacme','run/r/note','run/r',1,1700000000000000,1700000000000000,NULL,NULL,NULL,'{"hived-scope":"run/r"}',X'004688bef0c0e03ef3b0e0bd35af6abe09037cbde548dcbe93ab293f8e26563e',' the quick fox',X'0a0a72756e2f722f6e6f7465120d54686520717569636b20666f782a140a0b68697665642d73636f7065120572756e2f72');
CREATE TABLE IF NOT EXISTS 'record_terms_data'(id INTEGER PRIMARY KEY, block BLOB);
INSERT INTO record_terms_data VALUES(1,X'0103');
INSERT INTO record_terms_data VALUES(10,X'000000000101010001010101');
INSERT INTO record_terms_data VALUES(137438953473,X'000000280e3032313036313139333030666f780102040b05717569636b0102030b0374686501020204120a');
CREATE TABLE IF NOT EXISTS 'record_terms_idx'(segid, term, pgno, PRIMARY KEY(segid, term)) WITHOUT ROWID;
INSERT INTO record_terms_idx VALUES(1,X'',2);
CREATE TABLE IF NOT EXISTS 'record_terms_docsize'(id INTEGER PRIMARY KEY, sz BLOB);
INSERT INTO record_terms_docsize VALUES(1,X'03');
CREATE TABLE IF NOT EXISTS 'record_terms_config'(k PRIMARY KEY, v) WITHOUT ROWID;
INSERT INTO record_terms_config VALUES('version',4);
PRAGMA writable_schema=ON;
INSERT INTO sqlite_schema(type,name,tbl_name,rootpage,sql)VALUES('table','record_terms','record_terms',0,'CREATE VIRTUAL TABLE record_terms USING fts5 (terms, content = '''', tokenize = ''porter ascii'')');
CREATE INDEX kv_by_expiry ON kv (expires_at) WHERE expires_at IS NOT NULL;
CREATE UNIQUE INDEX events_by_cursor ON events (space, cursor);
CREATE INDEX events_by_session ON events (space, session_id, cursor);
CREATE UNIQUE INDEX events_by_dedup_key ON events (space, dedup_key) WHERE dedup_key IS NOT NULL;
CREATE INDEX events_by_id ON events (id);
CREATE INDEX artifacts_by_scope ON artifacts (space, scope, id);
CREATE INDEX records_by_scope ON records (space, scope, dimensions);
PRAGMA writable_schema=OFF;
COMMIT;
