"use strict";

// A text to find, in any letter case and spacing, within "model" (what it wrote), "prompt", "reasons" or "all".
class Search {
  constructor(text, scope) {
    this.scope = scope;
    const literal = text.trim().replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
    const withAnySpacing = literal.replace(/\s+/g, "\\s+");
    this.pattern = literal ? new RegExp(`(${withAnySpacing})`, "iu") : null;
  }

  covers(scope) {
    return this.pattern !== null && (this.scope === scope || this.scope === "all");
  }

  matches(group, completion) {
    if (!this.pattern) return true;
    const turns = completion.turns ?? [{ role: "assistant", text: completion.text, calls: [] }];
    const written = turns.filter((turn) => turn.role === "assistant");
    const textsByScope = {
      model: [...written.flatMap((turn) => [turn.text, ...turn.calls.flat()]), completion.words ?? ""],
      prompt: [group.row_id, group.gold ?? "", ...group.prompt.map(([, text]) => text)],
      reasons: Object.values(completion.why),
      all: turns.map((turn) => turn.text),
    };
    const isIn = (text) => this.pattern.test(text.replace(/\n\[\.\.\. [\d,]+ characters are left out.*\n/, "\n"));
    return Object.entries(textsByScope).some(([scope, texts]) => this.covers(scope) && texts.some(isIn));
  }

  // Returns the pieces of a text, with its matches marked.
  marked(text, scope) {
    if (!this.covers(scope)) return [text];
    return text.split(this.pattern).map((piece, place) => (place % 2 ? element("mark", "", piece) : piece));
  }

  // Returns a line for a chart: the share of completions that match, in at most 100 equal stretches of steps.
  shareByStep(groups) {
    const steps = groups.map((group) => group.step);
    const stretch = Math.ceil((steps.at(-1) - steps[0] + 1) / 100);
    const counts = new Map();
    for (const group of groups) {
      const step = Math.min(Math.ceil(group.step / stretch) * stretch, steps.at(-1));
      const [matching, all] = counts.get(step) ?? [0, 0];
      const found = group.completions.filter((completion) => this.matches(group, completion));
      counts.set(step, [matching + found.length, all + group.completions.length]);
    }
    return { steps: [...counts.keys()], values: [...counts.values()].map(([matching, all]) => matching / all) };
  }
}
