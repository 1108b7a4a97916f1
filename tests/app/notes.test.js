import assert from "node:assert/strict";
import { test } from "node:test";
import pg from "pg";

test("a note that is posted is in the database", async (t) => {
  const database = new pg.Pool({ connectionString: process.env.DATABASE_URL });
  t.after(() => database.end());
  await fetch(`http://127.0.0.1:${process.env.API_PORT}/api/notes`, { method: "POST", body: "tested" });
  const { rows } = await database.query("select body from notes");
  assert.deepEqual(rows, [{ body: "tested" }]);
});
