import { background } from "./theme.js";

document.body.style.background = background;
import.meta.hot?.accept("./theme.js", (theme) => {
  document.body.style.background = theme.background;
});

const { greeting, notes } = await (await fetch("/api/notes")).json();
document.querySelector("main").textContent = `${greeting}: ${notes.join(", ")}`;
