// What the page gains from scripts. Every view can be read and every form sent without them.
import { drawCharts } from "./charts.js";

const REFRESH_MILLIS = 5000;
const STALE_MILLIS = 60e3;
const byId = (id) => document.getElementById(id);
let loadedAt = Date.now();

function offer(list, values) {
  list.replaceChildren(...values.map((value) => new Option(value, value)));
}

// Finding a key's values takes a scan, so they are fetched only once the form is opened.
function offerValues(form) {
  const { key } = form.elements;
  async function fetchValues() {
    const url = new URL(form.dataset.values, location);
    const asked = key.value;
    url.searchParams.set("key", asked);
    const answer = await fetch(url).then((reply) => reply.json(), () => ({}));
    if (key.value === asked) offer(byId("values"), answer.values ?? []);
  }
  key.addEventListener("change", fetchValues);
  form.closest("details").addEventListener("toggle", ({ target }) => target.open && fetchValues());
}

function sayIfStale() {
  const minutes = Math.floor((Date.now() - loadedAt) / 60e3);
  if (Date.now() - loadedAt < STALE_MILLIS || !byId("freshness")) return;
  const [count, unit] = minutes < 120 ? [minutes, "minute"] : [Math.floor(minutes / 60), "hour"];
  const reload = Object.assign(document.createElement("a"), { href: "", textContent: "Reload" });
  byId("freshness").classList.add("old");
  byId("freshness").replaceChildren(`Loaded ${new Intl.RelativeTimeFormat("en").format(-count, unit)} · `, reload);
}

async function refresh() {
  const reply = await fetch(location.href, { signal: AbortSignal.timeout(4 * REFRESH_MILLIS) });
  if ([401, 404].includes(reply.status)) return location.reload();
  if (!reply.ok) throw new Error(reply.statusText);
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (!fresh.getElementById("live")) return location.reload(); // the turn has closed
  const focused = byId("live").contains(document.activeElement) && document.activeElement.href;
  for (const chart of byId("live").querySelectorAll(".js-plotly-plot")) Plotly.purge(chart);
  for (const id of ["live", "freshness", "notices"]) byId(id).replaceWith(fresh.getElementById(id));
  [...byId("live").querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
  loadedAt = Date.now();
  drawCharts();
}

function keepRefreshing(pause) {
  let isPaused = false;
  const say = (text, isLive) => {
    byId("live-state").textContent = text;
    pause.parentElement.classList.toggle("stopped", !isLive);
  };
  async function again() {
    const isSelecting = !getSelection().isCollapsed;
    if (!isPaused && !document.hidden && !isSelecting) {
      const isLive = await refresh().then(() => true, () => false);
      if (!isPaused) say(isLive ? "Refreshes itself" : "The server does not answer; trying again", isLive);
    }
    setTimeout(again, REFRESH_MILLIS);
  }
  pause.hidden = false;
  pause.onclick = () => {
    isPaused = !isPaused;
    pause.textContent = isPaused ? "Resume" : "Pause";
    say(isPaused ? "Paused" : "Refreshes itself", !isPaused);
  };
  setTimeout(again, REFRESH_MILLIS);
}

drawCharts();
document.querySelectorAll("[data-values]").forEach(offerValues);
if (byId("zones")) offer(byId("zones"), ["UTC", ...Intl.supportedValuesOf("timeZone")]);
if (byId("pause")) keepRefreshing(byId("pause"));
setInterval(sayIfStale, STALE_MILLIS / 4);
document.addEventListener("visibilitychange", sayIfStale);
