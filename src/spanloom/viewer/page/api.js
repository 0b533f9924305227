// Requests to the server. Paths are relative, so they carry the token.

// The server ends this page's slow request when it makes another of the same kind.
const page = String(Math.random());

export const SILENCE = "spanloom no longer answers. Run it again, and open its new address.";

export class Superseded extends Error {}

/** @param {string} question @param {object} fields */
export async function send(question, fields) {
  const body = JSON.stringify({ ...fields, page }, (_, value) =>
    typeof value === "bigint" ? String(value) : value,
  );
  const response = await fetch(question, { method: "POST", body }).catch(() => {
    throw new Error(SILENCE);
  });
  dispatchEvent(new Event("answered"));
  if (response.status === 204) throw new Superseded();
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/**
 * @template {keyof Answers} Question
 * @param {Question} question
 * @returns {Promise<Answers[Question]>}
 */
export async function ask(question, fields = {}) {
  return (await send(question, fields)).json();
}

/** @param {number} ms */
export function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** For a part of the page that wants only the answer to its latest request. */
export function latest() {
  let count = 0;
  /** @template T @param {Promise<T> | T} asked @returns {Promise<T>} */
  return async (asked) => {
    const own = ++count;
    const answer = await asked;
    if (own !== count) throw new Superseded();
    return answer;
  };
}
