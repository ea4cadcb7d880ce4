export const MAX_TIMER_MS = 2 ** 31 - 1;

/** `setTimeout` fires at once for a delay above 24 days. */
export function startTimer(ms: number, action: () => void): () => void {
  let timer: NodeJS.Timeout;
  const wait = (left: number) => {
    timer = setTimeout(left > MAX_TIMER_MS ? () => wait(left - MAX_TIMER_MS) : action, Math.min(left, MAX_TIMER_MS));
  };
  wait(ms);
  return () => clearTimeout(timer);
}
