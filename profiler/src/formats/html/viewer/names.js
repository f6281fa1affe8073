// Fitting a name into a frame, so that the function's own name is the last part to go. The SVG
// holds this file too, and formats/svg/label.rs does the same for viewers that run no scripts.

/** Brackets that are nested more deeply than this stay. */
const MAX_NESTING = 32;
/** A scope and what ends it. No scope ends before `{closure#0}`, `.cold`, `.0` or the like. */
const SCOPE_END = /::(?!\{)|[/\\]|\.(?!\d|(?:cold|isra|part|constprop|llvm|so|func\d+)\b)/g;

/** The name without its template arguments and parameters. @param {string} name */
function bareName(name) {
  let bare = name.replaceAll(" -> ", " ").replace(/\(\*?(\w+)\)\./g, "$1.");
  for (let round = 0; round < MAX_NESTING; round++) {
    const shorter = bare.replace(/(\w)(?:::)?<[^<>]*>| ?\([^()]*\)(?: const)?/g, "$1");
    if (shorter === bare) break;
    bare = shorter;
  }
  bare = bare.replace(/^<(?:&|mut |dyn )*([^ <>]+)[^<>]*>::/, "$1::").replace(/^::/, "");
  return bare || name;
}

/** At most `room` characters, of which there are at least 3. @param {string} name @param {number} room */
export function fitted(name, room) {
  if (name.length <= room) return name;
  const bare = bareName(name);
  if (bare.length <= room) return bare;
  let own = bare;
  if (!bare.startsWith("[")) {
    for (const end of bare.matchAll(SCOPE_END)) {
      own = bare.slice(end.index + end[0].length) || own;
      if (own.length + 2 <= room) return `..${own}`;
    }
  }
  if (own.length <= room) return own;
  const isAddress = /\+0x[0-9a-f]+$/.test(own);
  return isAddress ? `..${own.slice(2 - room)}` : `${own.slice(0, room - 2)}..`;
}
