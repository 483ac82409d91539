// Waiting, polling and batching.

/** Waits, but not past an abort. @param {number} ms @param {AbortSignal} signal @returns {Promise<void>} */
export function pause(ms, signal) {
  return new Promise((resolve) => {
    const timer = setTimeout(end, signal.aborted ? 0 : ms);
    function end() {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve();
    }
    signal.addEventListener("abort", end);
  });
}

/**
 * Calls `refresh` at intervals while the tab is visible, and less often if it is slow.
 * @param {number} ms @param {AbortSignal} signal @param {() => Promise<unknown>} refresh
 */
export async function poll(ms, signal, refresh) {
  for (let took = 0; ; ) {
    await pause(Math.max(ms, Math.min(4 * took, 30_000)), signal);
    if (signal.aborted) return;
    const began = performance.now();
    if (!document.hidden) await refresh();
    took = performance.now() - began;
  }
}

/**
 * A function whose calls lead to one call of `work`, a delay later.
 * @param {() => void} work
 * @param {() => number} delay
 */
export function batched(work, delay) {
  let due = false;
  return () => {
    if (due) return;
    due = true;
    setTimeout(() => {
      due = false;
      work();
    }, delay());
  };
}

/** Gives a function whose every call aborts the signal that the one before gave. @param {AbortSignal} outer */
export function latest(outer) {
  let control = new AbortController();
  outer.addEventListener("abort", () => control.abort());
  return () => {
    control.abort();
    control = new AbortController();
    if (outer.aborted) control.abort();
    return control.signal;
  };
}
