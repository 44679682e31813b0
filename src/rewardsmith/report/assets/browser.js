"use strict";
// A model wrote much of what is shown here, so it enters the page only as text nodes.
{
  const PAGE = 25;
  const ACTS_ON_TEXT = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
  const runs = [...document.querySelectorAll(".group-data")].map((data) => JSON.parse(data.textContent));
  const [form, list, matches, more] = ["filters", "groups", "matches", "more"].map((id) => document.getElementById(id));
  const fields = form.elements;
  let pending = [];

  const spelled = (text) => text.replace(ACTS_ON_TEXT, (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`);
  const number = (value) => String(Number(value.toFixed(3)));

  function element(tag, className, ...children) {
    const made = Object.assign(document.createElement(tag), { className });
    made.append(...children.filter(Boolean).map((child) => (typeof child === "string" ? spelled(child) : child)));
    return made;
  }

  function verdict(completion) {
    if (completion.reward === null) return "ungraded";
    return completion.correct === null ? "scored" : completion.correct ? "right" : "wrong";
  }

  function passesFilters(group, completion) {
    if (fields.ungraded.checked && completion.reward !== null) return false;
    if (fields.highButWrong.checked && !completion.highButWrong) return false;
    const wanted = fields.search.value.trim().toLowerCase();
    const turns = (completion.turns ?? []).map((turn) => turn.text);
    const texts = [group.row_id, ...group.prompt.map(([, text]) => text), completion.text, ...turns, ...Object.values(completion.why)];
    return !wanted || texts.some((text) => text.toLowerCase().includes(wanted));
  }

  function turnBlocks(turn) {
    const block = (kind, label, text) => element("div", `said ${kind}`, element("span", "label", label), element("pre", "", text));
    if (turn.role === "assistant") {
      const calls = turn.calls.map(([name, text]) => block("call", `call of ${name}`, text));
      return turn.text.trim() || !calls.length ? [block("model", "model", turn.text), ...calls] : calls;
    }
    const speaker = turn.role === "tool" ? turn.tool : "the environment";
    return [turn.isError ? block("result error", `error from ${speaker}`, turn.text) : block("result", `reply from ${speaker}`, turn.text)];
  }

  function completionCard(group, completion) {
    const facts = element(
      "div",
      "facts",
      element("b", "", verdict(completion)),
      completion.reward !== null && element("span", "", `total ${number(completion.reward)}`),
      group.step > 0 && element("span", "", `advantage ${completion.advantage >= 0.0005 ? "+" : ""}${number(completion.advantage)}`),
      element("span", "muted", `${completion.tokens} tokens`),
      !completion.finished && element("span", "flag", "cut off"),
      completion.turns && completion.finished && completion.status !== "finished" && element("span", "flag", completion.status),
      completion.highButWrong && element("span", "flag", "high but wrong"),
    );
    const parts = Object.entries(completion.parts).map(([name, score]) =>
      element("div", "part", `${name} `, element("b", "", score === null ? "–" : number(score)), " ", element("span", "why", completion.why[name])),
    );
    const className = `completion ${verdict(completion)} ${passesFilters(group, completion) ? "" : "dimmed"}`;
    const body = completion.turns ? element("div", "episode", ...completion.turns.flatMap(turnBlocks)) : element("pre", "", completion.text);
    return element("article", className, facts, body, element("div", "", ...parts));
  }

  function groupRow(group) {
    const ranked = group.completions.toSorted((first, second) => second.advantage - first.advantage);
    const summary = element(
      "summary",
      "",
      element("b", "", group.step ? `step ${group.step}` : "held out"),
      group.task && element("span", "muted", group.task),
      element("span", "excerpt", group.prompt.at(-1)[1].slice(0, 300)),
      group.discarded && element("span", "flag", "not trained on"),
      element("span", "dots", ...ranked.map((completion) => element("span", `dot ${verdict(completion)}`))),
    );
    const row = element("details", "group card", summary);
    const open = () => {
      const turns = group.prompt.map(([role, text]) => element("pre", "turn", element("span", "label", `${role}: `), text));
      const gold = group.gold && element("pre", "turn gold", element("span", "label", "gold: "), group.gold);
      const cards = element("div", "completions", ...ranked.map((completion) => completionCard(group, completion)));
      row.append(element("div", "opened", element("p", "muted", `group ${group.group}, row ${group.row_id}`), ...turns, gold, cards));
    };
    row.addEventListener("toggle", open, { once: true });
    return row;
  }

  function showMore() {
    list.append(...pending.splice(0, PAGE).map(groupRow));
    more.hidden = pending.length === 0;
  }

  function applyFilters() {
    const groups = runs[fields.run.value];
    const [first, last] = [fields.first.valueAsNumber, fields.last.valueAsNumber];
    pending = groups.filter(
      (group) =>
        !(group.step < first || group.step > last) &&
        (!fields.task.value || group.task === fields.task.value) &&
        group.completions.some((completion) => passesFilters(group, completion)),
    );
    matches.textContent = `${pending.length.toLocaleString("en")} of ${groups.length.toLocaleString("en")} groups match.`;
    list.replaceChildren();
    showMore();
  }

  const tasks = [...new Set(runs.flat().map((group) => group.task).filter(Boolean))].sort();
  fields.task.append(...tasks.map((task) => new Option(spelled(task), task)));
  fields.task.parentElement.hidden = tasks.length === 0;
  form.addEventListener("input", applyFilters);
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", showMore);
  applyFilters();
}
