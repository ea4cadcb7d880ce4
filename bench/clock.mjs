/** Milliseconds on a clock that all processes on the machine share. */
export const now = () => Number(process.hrtime.bigint()) / 1e6;

/** A stream has 50 tokens a second. */
export const TOKEN_GAP_MS = 20;
