import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import pg from "pg";

const database = new pg.Pool({ connectionString: process.env.DATABASE_URL });
await database.query("create table if not exists notes (id serial, body text)");

createServer(async (request, response) => {
  if (request.method === "POST") {
    await database.query("insert into notes (body) values ($1)", [await text(request)]);
  }
  const { rows } = await database.query("select body from notes order by id");
  response.end(JSON.stringify({ greeting: "Hello", notes: rows.map((row) => row.body) }));
}).listen(process.env.API_PORT, "127.0.0.1", () => console.log("The API listens."));
