// Replaces three functions of inferno's script, which calls them by these names.

/** @param {Element} frame */
function nameOfFrame(frame) {
  return (frame.querySelector("title")?.textContent ?? "").replace(/ \([^(]*\)$/, "");
}

/** @param {Element} frame @param {string} attribute */
function numberOfFrame(frame, attribute) {
  return Number.parseFloat(frame.querySelector("rect")?.getAttribute(attribute) ?? "0");
}

/** @param {Iterable<Element>} shown */
function update_text_for_elements(shown) {
  const pixels = Number(document.getElementById("frames")?.getAttribute("width")) / 100;
  const character = known_font_width || fontsize * fontwidth;
  for (const frame of shown) {
    const room = Math.floor((numberOfFrame(frame, "width") * pixels - 3) / character);
    const label = /** @type {Element} */ (frame.querySelector("text"));
    label.setAttribute("x", `${numberOfFrame(frame, "x") + 3 / pixels}%`);
    label.textContent = room < 3 ? "" : fitted(nameOfFrame(frame), room);
  }
}

function search_prompt() {
  const term = searching ? "" : prompt("Search for text, or for a /regular expression/");
  if (term !== null) search(term);
}

/**
 * Text is plain, unless it is between slashes, or is in no name and has a pattern's signs.
 * @param {string} term @param {string[]} names
 */
function patternOf(term, names) {
  if (/^\/.+\/$/.test(term)) return new RegExp(term.slice(1, -1), "i");
  const plain = new RegExp(term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
  const isPattern = /^\^|\$$|\||\.[*+]|\\/.test(term) && !names.some((name) => plain.test(name));
  return isPattern ? new RegExp(term, "i") : plain;
}

/** Marks the matches, and gives their share of the zoomed frame. @param {string} term */
function markMatches(term) {
  const shown = [...document.querySelectorAll("#frames > g:not(.hide, .parent)")];
  const names = shown.map(nameOfFrame);
  const pattern = patternOf(term, names);
  const spans = shown.map((frame, index) => {
    const left = numberOfFrame(frame, "fg:x");
    const isMatch = pattern.test(names[index]) && names[index] !== "all";
    return { frame, left, right: left + numberOfFrame(frame, "fg:w"), isMatch };
  });
  let [matched, end] = [0, 0];
  const matches = spans.filter((span) => span.isMatch).sort((a, b) => a.left - b.left);
  for (const { frame, left, right } of matches) {
    const box = /** @type {Element} */ (frame.querySelector("rect"));
    orig_save(box, "fill");
    box.setAttribute("fill", searchcolor);
    matched += Math.max(right - Math.max(left, end), 0);
    end = Math.max(end, right);
  }
  const whole = spans.reduce((widest, { left, right }) => Math.max(widest, right - left), 0);
  const share = matched === whole ? "100" : ((100 * matched) / whole).toFixed(1);
  return matches.length ? `Matched: ${share}%` : "No match";
}

/** @param {string} text "" ends the search. */
function search(text) {
  reset_search();
  const term = text.trim();
  searching = Number(term !== "");
  searchbtn.classList.toggle("show", term !== "");
  searchbtn.textContent = term ? "Reset Search" : "Search";
  matchedtxt.classList.toggle("hide", !term);
  if (!term) return;
  history.replaceState(null, "", parse_params({ ...get_params(), s: term }));
  try {
    matchedtxt.textContent = markMatches(term);
  } catch (error) {
    matchedtxt.textContent = `Bad pattern: ${`${error}`.replace(/^.*: /, "")}`;
  }
}
