export const quantile = (values, q) => values.toSorted((a, b) => a - b)[Math.ceil(values.length * q) - 1];
export const median = (values) => quantile(values, 0.5);

const short = (value) => Number(value.toPrecision(3));
export const spread = (values) =>
  `${short(median(values))} (${short(Math.min(...values))}–${short(Math.max(...values))})`;

/** Median times at a usual size and at ten times that. `prepare` returns what to time, or nothing for an empty cell. */
export async function atBothSizes(usual, prepare) {
  const figures = [];
  for (const size of [usual, usual * 10]) {
    const taken = [];
    while (taken.length < 3) {
      const timed = await prepare(size);
      if (!timed) return '';
      const began = performance.now();
      await timed();
      taken.push(performance.now() - began);
    }
    figures.push(Math.round(median(taken)));
  }
  return figures.join(' / ');
}

/** Rounded down, so that a miss never reads as the target. */
const times = (ratio) => `${(Math.floor(ratio * 10) / 10).toFixed(1)}×`;

/** How many times better these figures are than the better peer's. */
function ratioOf(values, { peers, higherIsBetter }) {
  const best = Math[higherIsBetter ? 'max' : 'min'](...Object.values(peers).map(median));
  return higherIsBetter ? median(values) / best : best / median(values);
}

const ratios = (row) => Object.entries(row.ours).map(([side, values]) => [side, ratioOf(values, row)]);

export const markdown = (head, lines) =>
  [head, head.map(() => '---'), ...lines].map((cells) => `| ${cells.join(' | ')} |`).join('\n');

export function table(rows) {
  const lines = rows.map((row) => {
    const ours = Object.values(row.ours).map((values) => `${spread(values)}, **${times(ratioOf(values, row))}**`);
    return [row.name, ...Object.values(row.peers).map(spread), ...ours, `${row.target}×`];
  });
  return markdown(['Measure', ...Object.keys(rows[0].peers), 'Inline', 'Named', 'Target'], lines);
}

/** What the ratios rest on: the floor against the better peer, and Longhaul against a peer with its settings. */
export function bounds(rows) {
  const lines = rows.flatMap((row) => {
    const { name, ours, floor, tuned } = row;
    if (!floor) return [];
    const againstTuned = Object.values(ours).map((values) => times(ratioOf(values, { ...row, peers: { tuned } })));
    return [[name, `${spread(floor)}, ${times(ratioOf(floor, row))}`, spread(tuned), againstTuned.join(' / ')]];
  });
  return markdown(['Measure', 'Floor', 'Tuned peer', 'Inline / named against it'], lines);
}

/** Bars on a logarithmic scale, from the line that stands for the better peer. */
export function chart(rows) {
  const [left, rowHeight, top] = [330, 34, 44];
  const x = (ratio) => Math.round(left + 40 + Math.log2(ratio) * 62);
  const height = top + rows.length * rowHeight + 8;
  const colours = { inline: '#d9822b', named: '#2b6cd9' };
  const bars = rows.flatMap((row, index) => {
    const y = top + index * rowHeight;
    return [
      `<text x="${left - 30}" y="${y + 17}" text-anchor="end">${row.name}</text>`,
      ...ratios(row).map(([side, ratio], place) => {
        const [from, to] = [x(1), x(ratio)].sort((a, b) => a - b);
        const bar = `<rect x="${from}" y="${y + place * 13}" width="${to - from}" height="12" fill="${colours[side]}"/>`;
        return `${bar}<text x="${to + 5}" y="${y + place * 13 + 10}" font-size="11">${times(ratio)}</text>`;
      }),
    ];
  });
  const legend = Object.entries(colours).map(
    ([side, colour], place) => `<text x="${x(1) + 260 + place * 70}" y="24" fill="${colour}">■ ${side}</text>`,
  );
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 ${height}" font-family="sans-serif" font-size="13">
<rect width="820" height="${height}" fill="#fff"/>
<text x="${x(1)}" y="24" font-weight="bold">Times better than the better peer</text>
${[...legend, ...bars].join('\n')}
<path d="M${x(1)} ${top - 6}V${height - 6}" stroke="#333"/>
</svg>
`;
}
