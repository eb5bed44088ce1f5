// The chat page. Text from the user or the model reaches the document only through textContent.

const $ = (id) => document.getElementById(id);
const turns = []; // {role, content, element}
const sessionId = Math.random().toString(36).slice(2); // A router keeps the chat on one replica.
let running = null; // The AbortController of the reply in progress.

async function call(path, options = {}) {
  const headers = { "content-type": "application/json", "x-session-id": sessionId };
  const key = $("key").value.trim();
  if (key) headers.authorization = `Bearer ${key}`;
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  if (response.status !== 401) throw new Error(body?.error?.message ?? `HTTP ${response.status}`);
  showSettings(true);
  throw new Error("This server needs an API key. Enter it under Settings.");
}

async function* readEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let part; !(part = await reader.read()).done; ) {
    const events = (unfinished + part.value).split("\n\n");
    unfinished = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection ended before the reply did.");
}

function requestBody() {
  const system = $("system").value ? [{ role: "system", content: $("system").value }] : [];
  const body = {
    messages: [...system, ...turns.map(({ role, content }) => ({ role, content }))],
    stream: true,
    stream_options: { include_usage: true, continuous_usage_stats: true },
  };
  for (const [name, value] of new FormData($("settings"))) {
    if (value !== "") body[name] = Number(value);
  }
  return JSON.stringify(body);
}

function addTurn(role, content) {
  const element = document.createElement("article");
  element.className = role;
  element.setAttribute("aria-label", role);
  element.appendChild(document.createElement("p")).textContent = content;
  $("log").append(element);
  turns.push({ role, content, element });
  element.scrollIntoView({ block: "end" });
  return turns.at(-1);
}

function removeTurn() {
  const turn = turns.pop();
  turn.element.remove();
  return turn;
}

function describe(usage, sent, first) {
  const parts = [`first token ${Math.round(first - sent)} ms`];
  const seconds = (performance.now() - first) / 1000;
  if (usage.completion_tokens > 1 && seconds > 0) {
    parts.push(`${((usage.completion_tokens - 1) / seconds).toFixed(1)} tokens/s`);
  }
  const cached = usage.prompt_tokens_details.cached_tokens;
  return [...parts, `${cached} of ${usage.prompt_tokens} prompt tokens cached`].join(" · ");
}

async function answer() {
  const body = requestBody();
  const turn = addTurn("assistant", "");
  const text = turn.element.firstChild;
  const figures = turn.element.appendChild(document.createElement("small"));
  const view = document.querySelector("main");
  const { signal } = (running = new AbortController());
  const sent = performance.now();
  let first = null;
  $("error").textContent = "";
  refresh();
  try {
    const response = await call("v1/chat/completions", { method: "POST", body, signal });
    for await (const { choices, usage } of readEvents(response)) {
      const isFollowing = view.scrollHeight - view.scrollTop - view.clientHeight < 80;
      first ??= performance.now();
      text.textContent = turn.content += choices[0]?.delta.content ?? "";
      figures.textContent = describe(usage, sent, first);
      if (isFollowing) view.scrollTop = view.scrollHeight;
    }
  } catch (error) {
    if (!signal.aborted) $("error").textContent = error.message;
    if (!turn.content && turns.at(-1) === turn) removeTurn(); // Regenerate then tries again.
  }
  running = null;
  refresh();
}

function send(content) {
  if (running || !content.trim()) return;
  $("message").value = "";
  $("message").focus();
  addTurn("user", content);
  answer();
}

function refresh() {
  $("welcome").hidden = turns.length > 0;
  $("stop").hidden = !running;
  $("send").hidden = Boolean(running);
  $("regenerate").disabled = Boolean(running) || turns.length === 0;
  $("log").setAttribute("aria-busy", Boolean(running));
}

function showSettings(isShown) {
  $("settings").hidden = !isShown;
  $("toggle").setAttribute("aria-expanded", isShown);
}

async function showModel() {
  try {
    const [model] = (await (await call("v1/models")).json()).data;
    $("model").textContent = model.id;
    $("error").textContent = "";
    if (model.random_weights) $("about").textContent = "The weights are random, so replies mean nothing.";
    if (model.id === "griffin-demo") $("about").textContent = "The demo is a toy dictionary of common English words.";
  } catch (error) {
    $("error").textContent = error.message;
  }
}

function onClick(id, action) {
  $(id).addEventListener("click", () => {
    action();
    $("message").focus(); // The button may have just been hidden or disabled.
  });
}

onClick("stop", () => running?.abort());
onClick("regenerate", () => {
  if (turns.at(-1).role === "assistant") removeTurn();
  answer();
});
onClick("clear", () => {
  running?.abort();
  while (turns.length) removeTurn();
  refresh();
});
$("toggle").addEventListener("click", () => showSettings($("settings").hidden));
$("key").addEventListener("change", showModel);
for (const button of $("suggestions").children) {
  button.addEventListener("click", () => send(button.textContent));
}
$("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  send($("message").value);
});
$("message").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send($("message").value);
});
document.addEventListener("keydown", (event) => event.key === "Escape" && running?.abort());
showModel();
