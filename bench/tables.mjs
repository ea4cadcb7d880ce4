// The Markdown tables of `compare.mjs`. A table is empty if none of its trials ran.
import { markdown, short, spread } from './report.mjs';
import { OURS, SIDE_NAMES } from './sides.mjs';
import { describeTarget, verdict } from './targets.mjs';
import { MAX_P99_MS } from './trials/streams.mjs';

/** Gives the row its `values`: for each side that has the figure, one from each round. */
export function withValues(row, results) {
  const values = {};
  for (const { trial, side, [row.figure]: value } of results) {
    const wanted = OURS.includes(side) ? row.trial : (row.peerTrial ?? row.trial);
    if (trial === wanted && value !== undefined) (values[side] ??= []).push(value);
  }
  return { ...row, values };
}

const table = (head, lines) => (lines.length ? markdown(head, lines) : '');

/** The floors of the streaming row have their own table. */
const STEP_SIDES = SIDE_NAMES.filter((side) => !side.startsWith('bare-'));

export function figuresTable(rows) {
  const sides = STEP_SIDES.filter((side) => rows.some(({ values }) => values[side]));
  const lines = rows.map(({ name, values }) => [
    name,
    ...sides.map((side) => (values[side] ? spread(values[side]) : '')),
  ]);
  return sides.length ? table(['Measure', ...sides], lines) : '';
}

/** The last column judges the row's bare loop by the same target: what it misses is out of reach. */
export function targetsTable(rows) {
  const lines = rows.flatMap((row) =>
    row.targets.flatMap((target) => {
      const floor = row.trial === 'streams' ? 'bare-http' : 'bare';
      const verdicts = [...OURS, floor].map((side) => verdict(row, side, target));
      return verdicts.some(Boolean) ? [[row.name, describeTarget(target), ...verdicts]] : [];
    }),
  );
  return table(['Measure', 'Target', ...OURS, 'Floor'], lines);
}

/** A column for each of the trial's sides, and a line for each key that any of them has in `figure`. */
function breakdown(title, results, figure, format) {
  const found = results.filter((result) => result[figure]);
  const keys = Object.keys(Object.assign({}, ...found.map((result) => result[figure])));
  const cell = (value) => (value === undefined ? '' : format(value));
  const lines = keys.map((key) => [key, ...found.map((result) => cell(result[figure][key]))]);
  return table([title, ...found.map(({ side }) => side)], lines);
}

export const streamsTable = (results) =>
  breakdown('Sessions, and their p99 token delay in ms', results, 'p99BySize', (ms) => {
    if (ms === Infinity) return '**not all began**';
    return ms < MAX_P99_MS ? short(ms) : `**${short(ms)}**`;
  });

export const actionsTable = (results) =>
  breakdown('Billed actions in a turn of three steps', results, 'byType', String);
