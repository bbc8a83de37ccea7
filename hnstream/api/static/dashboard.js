import { drawCalibration, drawRatingCurve, drawSparkline } from "./charts.js";
import { createElement, findElement, updateChildren } from "./elements.js";

const MIN_REFRESH_INTERVAL_MS = 1000;
const SPARKLINE_INTERVAL_COUNT = 120;
const LEADERBOARD_ROW_COUNT = 12;
const MIN_LABELLED_PROBABILITY = 0.12;

/** The latest status responses of the selected pool, oldest first. */
let statusHistory = [];
/** Null selects the first player on the leaderboard. */
let selectedPlayer = null;

const formatInteger = (number) => Math.round(number).toLocaleString("en");
const formatPercent = (fraction) => (fraction == null ? "–" : `${(100 * fraction).toFixed(1)}%`);

/** A change that rounds to zero has no sign. */
function formatChange(change, decimalCount) {
  const magnitude = Math.abs(change).toFixed(decimalCount);
  return Number(magnitude) ? `${change < 0 ? "−" : "+"}${magnitude}` : magnitude;
}

function formatDuration(seconds) {
  if (seconds == null) return "–";
  return seconds < 1 ? `${formatInteger(1000 * seconds)} ms` : `${seconds.toFixed(1)} s`;
}

/** `beatenFraction` is the fraction of the other teams that the player's team beat. */
function formatResult(beatenFraction) {
  return { 1: "won", 0.5: "tied", 0: "lost" }[beatenFraction] ?? `beat ${formatPercent(beatenFraction)}`;
}

const createCell = (text, className = "") => createElement("td", { class: className }, text);

function createChangeCell(change, decimalCount) {
  const text = change == null ? "–" : formatChange(change, decimalCount);
  return createCell(text, { "+": "positive", "−": "negative" }[text[0]]);
}

/** GET `path`, or POST `body` to it. A 401 response also shows the sign-in form. */
async function fetchJson(path, body) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: token ? { Authorization: `Bearer ${token}` } : {},
  });
  findElement("#sign-in").hidden = response.status !== 401;
  const json = await response.json();
  if (!response.ok) throw new Error(json.error);
  return json;
}

const fetchPoolJson = (path, body) => fetchJson(`v1/pools/${findElement("#pool").value}${path}`, body);

/** Set the options of `select` and keep its selection. `defaultLabel` adds a first option with an empty value. */
function updateOptions(select, names, defaultLabel) {
  const options = names.map((name) => createElement("option", { value: name }, name));
  if (defaultLabel) options.unshift(createElement("option", { value: "" }, defaultLabel));
  const selectedName = select.value;
  updateChildren(select, options);
  if (names.includes(selectedName)) select.value = selectedName;
  select.hidden = !names.length;
}

function renderHealth(text, isError) {
  findElement("#health").textContent = text;
  findElement("#health").classList.toggle("error", isError);
}

function renderTile(id, { value, note, series }) {
  findElement(`#${id} b`).textContent = value;
  findElement(`#${id} small`).textContent = note;
  drawSparkline(findElement(`#${id} svg`), series.map((sample) => sample ?? 0));
}

function renderTiles(status) {
  const { freshness_seconds: freshness, predictions } = status;
  const gamesPerSecond = statusHistory.slice(1).map((current, index) => {
    const previous = statusHistory[index];
    return Math.max(current.games - previous.games, 0) / (current.receivedAtSeconds - previous.receivedAtSeconds);
  });
  renderTile("games", {
    value: formatInteger(status.games),
    note: `${formatInteger(status.players)} players`,
    series: statusHistory.map((sample) => sample.games),
  });
  renderTile("throughput", {
    value: `${formatInteger(gamesPerSecond.at(-1) ?? 0)} /s`,
    note: `${formatInteger(status.solves)} whole-history solves`,
    series: gamesPerSecond,
  });
  renderTile("freshness", {
    value: formatDuration(freshness.p99),
    note: `median ${formatDuration(freshness.median)}`,
    series: statusHistory.map((sample) => sample.freshness_seconds.p99),
  });
  renderTile("lag", {
    value: status.topic ? formatInteger(status.lag) : "–",
    note: status.topic ?? "no topic: HTTP ingestion only",
    series: statusHistory.map((sample) => sample.lag),
  });
  renderTile("accuracy", {
    value: formatPercent(predictions.accuracy),
    note: `log loss ${predictions.log_loss?.toFixed(3) ?? "–"}`,
    series: statusHistory.map((sample) => sample.predictions.accuracy),
  });
}

function renderBaseline(comparison) {
  findElement("#baseline").hidden = !comparison;
  if (!comparison) return;
  const formatMetric = (name) => comparison[name]?.toFixed(4) ?? "∞";
  const conclusions = {
    hnstream: { text: "hnstream predicts better", className: "positive" },
    baseline: { text: "The baseline predicts better", className: "negative" },
  };
  const { text, className } = conclusions[comparison.better] ?? { text: "No significant difference", className: "" };
  findElement("#baseline strong").textContent = text;
  findElement("#baseline strong").className = className;
  findElement("#baseline .note").textContent =
    `log loss ${formatMetric("log_loss")} against ${formatMetric("baseline_log_loss")} ` +
    `over ${formatInteger(comparison.games)} games · gain ${formatMetric("gain")} ± ${formatMetric("margin")} (95%)`;
}

function renderStatus(status) {
  const sample = { ...status, receivedAtSeconds: performance.now() / 1000 };
  statusHistory = [...statusHistory.slice(-SPARKLINE_INTERVAL_COUNT), sample];
  renderTiles(status);
  drawCalibration(findElement("#calibration"), status.predictions.calibration);
  renderBaseline(status.baseline);
  updateOptions(findElement("#mode"), status.modes, "All modes");
  findElement("#overall").parentElement.hidden = !status.modes.length;
  updateOptions(findElement("#season"), status.ended_seasons, "Current season");
  const healthErrors = Object.entries(status.troubles).map(([component, error]) => `${component}: ${error}`);
  if (status.results_topic?.error) healthErrors.push(`results topic: ${status.results_topic.error}`);
  renderHealth(healthErrors.join("; ") || (status.converged ? "converged" : "not converged"), healthErrors.length > 0);
}

function createLeaderboardRow(entry, isSelected, hasTiers) {
  return createElement("tr", { tabindex: 0, "data-player": entry.player, class: isSelected ? "selected" : "" },
    createCell(formatInteger(entry.rank)),
    createCell(entry.player, "text"),
    createCell(String(entry.points ?? "–")),
    ...(hasTiers ? [createCell(entry.tier ?? "–", "text")] : []),
    createCell(entry.rating.toFixed(0)),
    createCell(`±${formatInteger(entry.sigma)}`),
    createCell(formatInteger(entry.games)),
  );
}

async function refreshLeaderboard() {
  const query = new URLSearchParams({ limit: LEADERBOARD_ROW_COUNT });
  for (const name of ["mode", "season", "search"]) {
    const { value } = findElement(`#${name}`);
    if (value) query.set(name, value);
  }
  const isOverall = findElement("#overall").checked;
  findElement("#mode").disabled = isOverall;
  findElement("#season").disabled = isOverall;
  if (isOverall) query.set("overall", true);

  const { places: entries, players: playerCount, scored_by: scoredBy } = await fetchPoolJson(`/leaderboard?${query}`);
  const player = selectedPlayer ?? entries[0]?.player;
  const hasTiers = entries.some((entry) => entry.tier);
  findElement("#tier-heading").hidden = !hasTiers;
  const rows = entries.map((entry) => createLeaderboardRow(entry, entry.player === player, hasTiers));
  updateChildren(findElement("#leaderboard-entries"), rows);
  const scoreName = scoredBy === "points" ? "points" : "rating minus two sigmas";
  const ordering = isOverall ? "their ranks on all mode leaderboards" : scoreName;
  findElement("#leaderboard-note").textContent = query.has("search") && !entries.length
    ? "No player on this leaderboard matches. Press Enter to look up the exact id."
    : `${formatInteger(playerCount)} eligible players, ordered by ${ordering}.`;
  await refreshPlayer(player);
}

function formatPlayerSummary({ rating, rank, banned }) {
  if (!rating) return "";
  const leaderboardStatus = banned ? "banned" : rank ? `rank ${formatInteger(rank)}` : "not on the leaderboard";
  return [
    rating.points != null && `${rating.points} points`,
    rating.tier,
    `rating ${rating.rating.toFixed(0)} ± ${formatInteger(rating.sigma)}`,
    `${formatInteger(rating.games)} games`,
    leaderboardStatus,
  ].filter(Boolean).join(" · ");
}

function createGameRow(game) {
  return createElement("tr", {},
    createCell(game.id, "text"),
    createCell(formatResult(game.beat), "text"),
    createChangeCell(game.main_points_change, 0),
    createCell(formatPercent(game.chance)),
    createChangeCell(game.change, 1),
    createCell(formatChange(game.stats_change, 1), "statistics"),
    createCell(formatChange(game.later, 1)),
  );
}

async function refreshPlayer(player) {
  const report = player ? await fetchPoolJson(`/players/${encodeURIComponent(player)}?limit=5`) : { curve: [], games: [] };
  findElement("#player-name").textContent = player ? `Player ${player}` : "Player";
  findElement("#player-summary").textContent = formatPlayerSummary(report);
  drawRatingCurve(findElement("#curve"), report.curve);
  findElement(".player table").classList.toggle("has-statistics", report.games.some((game) => game.stats_change));
  updateChildren(findElement("#recent-games"), report.games.map(createGameRow));
}

function createRejectItem({ reason, game_id: gameId, source, time }) {
  const details = [gameId && `game ${gameId}`, source, new Date(time).toLocaleString()].filter(Boolean);
  return createElement("li", {}, reason, createElement("small", {}, details.join(" · ")));
}

async function refreshRejects() {
  const { rejects } = await fetchPoolJson("/rejects?limit=20");
  const items = rejects.length ? rejects.map(createRejectItem) : [createElement("li", { class: "note" }, "None.")];
  updateChildren(findElement("#rejects"), items);
}

function createProbabilityBar(probability) {
  const label = formatPercent(probability);
  const bar = createElement("div", { title: label }, probability > MIN_LABELLED_PROBABILITY ? label : "");
  bar.style.flex = probability;
  return bar;
}

function renderPrediction({ win, draw, strength, quality }) {
  findElement("#probabilities").replaceChildren(...[win[0], draw, win[1]].map(createProbabilityBar));
  const strengths = strength.map((points) => points.toFixed(0)).join(" against ");
  findElement("#prediction-summary").textContent = `${strengths} · draw ${formatPercent(draw)} · quality ${quality.toFixed(2)}`;
}

/** Handle both buttons of the prediction form. Balance also writes the new teams to the inputs. */
async function submitPrediction(event) {
  event.preventDefault();
  const inputs = [event.target["first-team"], event.target["second-team"]];
  const teams = inputs.map((input) => input.value.split(",").map((id) => id.trim()).filter(Boolean));
  const mode = findElement("#mode").value || null;
  try {
    const prediction = event.submitter.name === "balance"
      ? await fetchPoolJson("/balance", { players: teams.flat(), mode })
      : await fetchPoolJson("/predict", { teams, mode });
    prediction.teams?.forEach((team, index) => (inputs[index].value = team.join(", ")));
    renderPrediction(prediction);
  } catch (error) {
    findElement("#probabilities").replaceChildren();
    findElement("#prediction-summary").textContent = error.message;
  }
}

function renderError(error) {
  // `fetch` rejects with a TypeError when the connection fails.
  renderHealth(error instanceof TypeError ? "the daemon is unreachable" : error.message, true);
}

async function refreshDashboard() {
  const { pools } = await fetchJson("v1/pools");
  updateOptions(findElement("#pool"), pools);
  if (!findElement("#pool").value) return renderHealth("loading", false);
  renderStatus(await fetchPoolJson(""));
  await Promise.all([refreshLeaderboard(), refreshRejects()]);
}

function selectPlayer(player) {
  selectedPlayer = player || null;
  refreshLeaderboard().catch(renderError);
}

findElement("#leaderboard-entries").onclick = (event) => selectPlayer(event.target.closest("tr").dataset.player);
findElement("#leaderboard-entries").onkeydown = (event) => event.key === "Enter" && event.target.click();
findElement("#search-form").onsubmit = (event) => {
  event.preventDefault();
  selectPlayer(findElement("#search").value);
};
for (const name of ["mode", "season", "search", "overall"]) findElement(`#${name}`).oninput = () => selectPlayer(null);
findElement("#pool").oninput = () => {
  statusHistory = [];
  selectedPlayer = null;
  findElement("#overall").checked = false;
};
findElement("#prediction-form").onsubmit = submitPrediction;
findElement("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", event.target.token.value);
};

while (true) {
  const startTime = performance.now();
  if (!document.hidden) await refreshDashboard().catch(renderError);
  // A large pool's leaderboard is slow to build, so the interval is at least ten times the refresh's duration.
  const intervalMs = Math.max(MIN_REFRESH_INTERVAL_MS, 10 * (performance.now() - startTime));
  await new Promise((resolve) => setTimeout(resolve, intervalMs));
}
