BEGIN TRANSACTION;
CREATE TABLE clusters (id TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "clusters" VALUES('prod','1798416000');
CREATE TABLE deliveries (id TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "deliveries" VALUES('notice-69c333110dbb/CNOTICES','{"channel":"CNOTICES","at":1798416090.0,"as_of":0,"ts":"1798416090.000001","digest":"eef2adc8b36d4061"}');
CREATE TABLE gpu_time (
            hour BIGINT NOT NULL, cluster TEXT NOT NULL, category TEXT NOT NULL, model TEXT NOT NULL,
            team TEXT NOT NULL, seconds DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (hour, cluster, category, model, team));
INSERT INTO "gpu_time" VALUES(1798416000,'prod','used','H100 80GB','vision',120.0);
INSERT INTO "gpu_time" VALUES(1798416000,'prod','used','H100 80GB','nlp',1080.0);
INSERT INTO "gpu_time" VALUES(1798416000,'prod','free','H100 80GB','',120.0);
INSERT INTO "gpu_time" VALUES(1798416000,'prod','observed','','',135.0);
INSERT INTO "gpu_time" VALUES(1798416000,'prod','out','H100 80GB','',840.0);
CREATE TABLE incidents (id TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "incidents" VALUES('69c333110dbb','{"id":"69c333110dbb","cluster":"prod","condition":{"kind":"down","subject":"wrk-1","phase":"down","reason":"the kubelet stopped reporting","since":null,"until":null,"gpus":"8 × H100 80GB","nodes":[],"work":["vision/train (otter)"],"owners":[["otter","vision","vision/train"]],"demand":""},"first_seen":1798416030.0,"at_start":false,"confirmed":1798416090.0,"clear_since":null,"resolved":null,"gone":false,"relapses":0,"message":"notice-69c333110dbb","channel":"CNOTICES","events":[]}');
CREATE TABLE mutes (id TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "mutes" VALUES('prod wrk-2','{"pattern":"wrk-2","until":1798430430.0,"by":"U1","cluster":"prod","reason":"fans","snooze":false}');
CREATE TABLE opt_outs (id TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "opt_outs" VALUES('U2','1798416030.0');
CREATE TABLE watches (id TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "watches" VALUES('b8168a92ea0f','{"id":"b8168a92ea0f","member":"U1","channel":"C1","command":"watch 8 h100","created":1798416030.0,"expires":1798502430.0,"awaits":"","seen_at":null,"ended":null,"outcome":"","snippet":""}');
COMMIT;
PRAGMA user_version = 1;
