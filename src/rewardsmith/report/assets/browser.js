"use strict";
// Filters and lists the groups. The address holds the filters and the open groups, and the page follows the address.
{
  const PAGE = 25;
  const runs = dataOf(".group-data");
  const [form, list, more, trend] = ["filters", "groups", "more", "trend"].map((id) => document.getElementById(id));
  const fields = form.elements;
  const count = (number) => number.toLocaleString("en");
  const idOf = (group) => `${group.step}.${group.group}`;
  let opened = new Set();
  let pending = [];
  let view;

  function address(groups) {
    const given = [...new FormData(form)].filter(([, value]) => value);
    return `#${new URLSearchParams([...given, ...[...groups].map((id) => ["group", id])])}`;
  }

  function passes(group, completion) {
    if (fields.ungraded.checked && completion.reward !== null) return false;
    if (fields.highButWrong.checked && !completion.highButWrong) return false;
    return view.search.matches(group, completion);
  }

  function changeOf(group) {
    const mean = (moment) => {
      const graded = group.completions.filter((completion) => completion.moment === moment && completion.reward !== null);
      return graded.reduce((sum, completion) => sum + completion.reward, 0) / graded.length;
    };
    const gain = mean("after") - mean("before");
    if (gain > 1e-9) return "better";
    return gain < -1e-9 ? "worse" : "";
  }

  function isListed(group) {
    const isOutside = group.step < fields.first.valueAsNumber || group.step > fields.last.valueAsNumber;
    if (group.step ? isOutside : fields.change.value && fields.change.value !== changeOf(group)) return false;
    if (fields.task.value && group.task !== fields.task.value) return false;
    return group.completions.some((completion) => passes(group, completion));
  }

  function groupRow(group) {
    const id = idOf(group);
    const row = element("details", "group card", groupSummary(group));
    const fill = () => row.children.length > 1 || row.append(groupBody(group, view, address([id])));
    row.open = opened.has(id);
    if (row.open) fill();
    row.addEventListener("toggle", () => {
      if (!row.isConnected || row.open === opened.has(id)) return;
      fill();
      if (!opened.delete(id)) opened.add(id);
      history.replaceState(null, "", address(opened));
    });
    return row;
  }

  function showMore(least = 0) {
    const rows = pending.splice(0, Math.max(PAGE, least)).map(groupRow);
    list.append(...rows);
    more.hidden = pending.length === 0;
    return rows;
  }

  // The rare groups that a sample adds would distort the share, so only the uniform ones count.
  function showTrend(run, groups) {
    const isOfTheTask = (group) => !fields.task.value || group.task === fields.task.value;
    const uniform = groups.filter((group) => group.step && group.key < run.keyLimit && isOfTheTask(group));
    trend.hidden = !view.search.pattern || uniform.length === 0;
    if (trend.hidden) return;
    const number = runs.indexOf(run);
    const line = { name: "matching", colour: number, run: number, ...view.search.shareByStep(uniform) };
    drawChart(trend.querySelector(".plot"), { lines: [line], unit: "share", isShare: true, forks: [] });
  }

  function describeMatches(groups) {
    const completions = groups.flatMap((group) => group.completions);
    const matching = pending.flatMap((group) => group.completions.filter((completion) => passes(group, completion)));
    let text = `${count(pending.length)} of ${count(groups.length)} groups match`;
    text += `, with ${count(matching.length)} of ${count(completions.length)} completions.`;
    const shortened = completions.filter((completion) => completion.words).length;
    if (view.search.covers("model") && shortened) {
      text += ` ${count(shortened)} are shortened: in their middle, the search finds single words but no phrase.`;
    }
    return text;
  }

  function applyFilters() {
    const run = runs[fields.run.value];
    const [training, heldOut] = fields.show.options;
    [training.disabled, heldOut.disabled] = [!run.training.length && run.heldOut.length > 0, !run.heldOut.length];
    if (fields.show.selectedOptions[0]?.disabled) fields.show.value = training.disabled ? "heldOut" : "training";
    for (const label of form.querySelectorAll("[data-for]")) label.hidden = label.dataset.for !== fields.show.value;

    const groups = run[fields.show.value];
    view = { search: new Search(fields.search.value, fields.in.value), passes };
    pending = groups.filter(isListed);
    document.getElementById("matches").textContent = describeMatches(groups);
    showTrend(run, groups);
    list.replaceChildren();
    showMore(pending.findLastIndex((group) => opened.has(idOf(group))) + 1);
  }

  function followTheAddress() {
    const given = new URLSearchParams(location.hash.slice(1));
    form.reset();
    for (const field of fields) {
      const value = given.get(field.name);
      const isOffered = !field.options || [...field.options].some((option) => option.value === value);
      if (field.type === "checkbox") field.checked = value !== null;
      else if (value !== null && isOffered) field.value = value;
    }
    opened = new Set(given.getAll("group"));
    applyFilters();
    if (given.has("run")) (list.querySelector("[open]") ?? form).scrollIntoView();
  }

  const tasks = new Set(runs.flatMap((run) => [...run.training, ...run.heldOut]).map((group) => group.task));
  fields.task.append(...[...tasks].filter(Boolean).sort().map((task) => new Option(spelled(task), task)));
  fields.task.parentElement.hidden = fields.task.length === 1;

  form.addEventListener("input", (event) => {
    if (event.target === fields.run) opened.clear();
    applyFilters();
    history.replaceState(null, "", address(opened));
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", () => showMore()[0].querySelector("summary").focus());
  document.addEventListener("choose-steps", ({ detail }) => {
    if (!runs[detail.run].training.length) return;
    const search = { search: fields.search.value, in: fields.in.value };
    location.hash = new URLSearchParams({ ...detail, ...search });
    followTheAddress();
  });
  for (const link of document.querySelectorAll("nav a")) {
    link.addEventListener("click", (event) => {
      event.preventDefault(); // Its own address would replace the filters.
      document.querySelector(link.hash).scrollIntoView();
    });
  }
  addEventListener("hashchange", followTheAddress);
  // After Back, a browser may refill the form once the scripts have run.
  addEventListener("pageshow", followTheAddress);
}
