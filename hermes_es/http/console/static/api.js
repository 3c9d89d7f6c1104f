// Calls to the API. The cookie lets a page read; to write it must also send the key that only this origin holds.

import { query, state } from "./state.js";

const KEY = "hermes-es-key";
const RETURN_TO = "hermes-es-return-to";

export class Problem extends Error {
  /** A `status` of 0 means that there was no answer. */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** Read at the instant that is being shown. A list that has another page has `more` set. */
export const get = (path, params = {}) => call(path + query({ at: state.params.at, ...params }));

export function send(method, path, body) {
  const headers = { "X-Hermes-Console": localStorage.getItem(KEY) ?? "" };
  return call(path, { method, headers, body: body && JSON.stringify(body) });
}

/** A path in which each value is one segment, whatever characters it has. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function signIn(token) {
  sessionStorage.setItem(RETURN_TO, location.hash);
  location.replace(`/${query({ token })}`);
}

/** Take the key out of the address. Returns whether a token was just refused. */
export function finishSignIn() {
  const key = location.hash.match(/^#key=(\w+)$/)?.[1];
  const refused = new URLSearchParams(location.search).has("token");
  if (key) localStorage.setItem(KEY, key);
  if (key || refused) history.replaceState(null, "", `/${sessionStorage.getItem(RETURN_TO) ?? ""}`);
  sessionStorage.removeItem(RETURN_TO);
  return refused;
}

async function call(address, options) {
  let response, body;
  try {
    response = await fetch(`/api/${address}`, options);
    body = await response.json();
  } catch {
    throw new Problem(0, "The service does not answer.");
  }
  if (!response.ok) throw new Problem(response.status, body.detail);
  return Array.isArray(body) ? Object.assign(body, { more: response.headers.has("Link") }) : body;
}
