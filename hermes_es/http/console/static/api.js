// Calls to the API. The cookie lets a page read; to write it must also send the key that only this origin holds.

import { sentence } from "./format.js";
import { query, state } from "./state.js";

const KEY = "hermes-es-key";
const RETURN_TO = "hermes-es-return-to";
const TIMEOUT_MS = 60_000;
let reads = new AbortController();

export class Problem extends Error {
  /** A `status` of 0 means that there was no answer. */
  constructor(status, detail) {
    super(sentence(detail));
    this.status = status;
  }
}

/** Read at the instant that is being shown. A list that has another page has `more` set. */
export function get(path, params = {}, signal = reads.signal) {
  return call(path + query({ at: state.params.at, ...params }), { signal }, "The service does not answer.");
}

/** The reads from now on belong to one drawing, and the result aborts them all. */
export function beginReads() {
  reads = new AbortController();
  return reads;
}

export function send(method, path, body) {
  const headers = { "X-Hermes-Console": localStorage.getItem(KEY) ?? "" };
  const unanswered = "The service did not answer. It may still have made the change.";
  return call(path, { method, headers, body: body && JSON.stringify(body) }, unanswered);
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

async function call(address, options, unanswered) {
  const signal = AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), options.signal].filter(Boolean));
  let response, body;
  try {
    response = await fetch(`/api/${address}`, { ...options, signal });
    body = await response.json();
  } catch {
    throw new Problem(0, unanswered);
  }
  if (!response.ok) throw new Problem(response.status, body.detail);
  return Array.isArray(body) ? Object.assign(body, { more: response.headers.has("Link") }) : body;
}
