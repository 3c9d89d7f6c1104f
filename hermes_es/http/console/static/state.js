// What is being looked at. All of it is in the URL, as `#/page?at=…`, so a link shows others the same thing.

export const state = { page: "", params: {}, instant: null, caller: null };
const SETTLE_MS = 150;
let settling;

export const isPast = () => Boolean(state.params.at);
export const refresh = () => dispatchEvent(new Event("refresh"));

export function query(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}`.replaceAll("%3A", ":") : "";
}

/** The address of another page, at the same instant. */
export const link = (page, params = {}) => `#/${page}${query({ at: state.params.at, ...params })}`;

/** The address of this page, with some parameters changed. */
export const here = (changes) => link(state.page, { ...state.params, ...changes });

/** Change parameters without adding to the browser's history. Browsers limit how often the URL may be replaced. */
export function adjust(changes) {
  state.params = { ...state.params, ...changes };
  clearTimeout(settling);
  settling = setTimeout(() => history.replaceState(null, "", here()), SETTLE_MS);
  refresh();
}

export function readAddress() {
  const [, page, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  clearTimeout(settling);
  Object.assign(state, { page, params: Object.fromEntries(new URLSearchParams(search)) });
}
