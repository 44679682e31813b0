"use strict";
// Builds what a group shows. `view` has the `search`, and says whether a completion `passes` the filters.

function rounded(value) {
  return String(Number(Math.abs(value) < 0.01 ? value.toPrecision(2) : value.toFixed(3)));
}

function verdict(completion) {
  if (completion.reward === null) return "ungraded";
  if (completion.correct === null) return "scored";
  return completion.correct ? "right" : "wrong";
}

function turnBlocks(turn, search) {
  const scope = turn.role === "assistant" ? "model" : "all";
  const block = (kind, label, text) =>
    element("div", `said ${kind}`, element("span", "label", label), element("pre", "", ...search.marked(text, scope)));
  if (turn.role === "assistant") {
    const calls = turn.calls.map(([name, text]) => block("call", `call of ${name}`, text));
    return turn.text.trim() || !calls.length ? [block("model", "model", turn.text), ...calls] : calls;
  }
  const speaker = turn.role === "tool" ? turn.tool : "the environment";
  if (turn.isError) return [block("result error", `error from ${speaker}`, turn.text)];
  return [block("result", `reply from ${speaker}`, turn.text)];
}

function sumLine(className, name, sum, ...why) {
  return element("div", className, element("span", "name", name), element("span", "sum", sum), ...why);
}

function scoreLines(group, completion, search) {
  const parts = Object.entries(completion.parts).map(([name, score]) => {
    const weight = group.weights[name];
    const sum = score === null ? "no score" : `${rounded(weight)} × ${rounded(score)} = ${rounded(weight * score)}`;
    return sumLine("part", name, sum, element("span", "why", ...search.marked(completion.why[name], "reasons")));
  });
  return [...parts, sumLine("total", "total", completion.reward === null ? "ungraded" : rounded(completion.reward))];
}

function completionCard(group, completion, view) {
  const advantage = Math.abs(completion.advantage) < 1e-6 ? 0 : completion.advantage;
  const hitALimit = completion.turns && completion.finished && completion.status !== "finished";
  const facts = element(
    "div",
    "facts",
    element("b", "", verdict(completion)),
    group.step > 0 && element("span", "", `advantage ${advantage > 0 ? "+" : ""}${rounded(advantage)}`),
    completion.greedy && element("span", "", "greedy"),
    element("span", "muted", `${completion.tokens} tokens`),
    !completion.finished && element("span", "flag", "cut off"),
    hitALimit && element("span", "flag", completion.status),
    completion.highButWrong && element("span", "flag", "high but wrong"),
  );
  const body = completion.turns
    ? element("div", "episode", ...completion.turns.flatMap((turn) => turnBlocks(turn, view.search)))
    : element("pre", "", ...view.search.marked(completion.text, "model"));
  const passes = view.passes(group, completion);
  if (passes && view.search.scope === "model" && view.search.pattern && !body.querySelector("mark")) {
    facts.append(element("span", "flag", "matches in the part that is left out"));
  }
  const scores = element("div", "", ...scoreLines(group, completion, view.search));
  return element("article", `completion ${verdict(completion)} ${passes ? "" : "dimmed"}`, facts, body, scores);
}

// Returns a group's completions, best first, under "before" and "after" if it has such moments.
function byMoment(group) {
  const ranked = group.completions.toSorted((first, second) => second.advantage - first.advantage);
  return [...Map.groupBy(ranked, (completion) => completion.moment ?? "")];
}

function groupSummary(group) {
  const dots = byMoment(group).map(([moment, completions]) => {
    const shown = completions.map((completion) => element("span", `dot ${verdict(completion)}`));
    return element("span", "dots", moment && element("span", "label", moment), ...shown);
  });
  return element(
    "summary",
    "",
    element("b", "", group.step ? `step ${group.step}` : "held out"),
    group.task && element("span", "muted", group.task),
    element("span", "excerpt", group.prompt.at(-1)[1].slice(0, 300)),
    group.discarded && element("span", "flag", "not trained on"),
    ...dots,
  );
}

function groupBody(group, view, address) {
  const line = (className, label, text) =>
    element("pre", className, element("span", "label", `${label}: `), ...view.search.marked(text, "prompt"));
  const link = Object.assign(element("a", "", "Link to this group"), { href: address });
  const columns = byMoment(group).map(([moment, completions]) => {
    const cards = completions.map((completion) => completionCard(group, completion, view));
    return element("div", "", moment && element("h3", "", `${moment} training`), element("div", "completions", ...cards));
  });
  return element(
    "div",
    "opened",
    element("p", "muted", `Group ${group.group}, row ${group.row_id}. `, link),
    ...group.prompt.map(([role, text]) => line("turn", role, text)),
    group.gold && line("turn gold", "gold", group.gold),
    element("div", "moments", ...columns),
  );
}
