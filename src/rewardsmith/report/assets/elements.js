"use strict";
// A model wrote much of what the page shows, so text enters it only as text nodes.

const ACTS_ON_TEXT = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

function spelled(text) {
  return text.replace(ACTS_ON_TEXT, (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter(Boolean).map((child) => (typeof child === "string" ? spelled(child) : child)));
  return made;
}

function dataOf(selector) {
  return [...document.querySelectorAll(selector)].map((script) => JSON.parse(script.textContent));
}
