export const quantile = (values, q) =>
  values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(values.length * q))];
export const median = (values) => quantile(values, 0.5);

const short = (value) => Number(value.toPrecision(3));
export const spread = (values) =>
  `${short(median(values))} (${short(Math.min(...values))}–${short(Math.max(...values))})`;

/** How many times better each of Longhaul's sides is than the better peer. */
function ratios({ ours, peers, higherIsBetter }) {
  const best = Math[higherIsBetter ? 'max' : 'min'](...Object.values(peers).map(median));
  return Object.entries(ours).map(([side, values]) => [
    side,
    higherIsBetter ? median(values) / best : best / median(values),
  ]);
}

export function table(rows) {
  const lines = rows.map((row) => {
    const times = Object.fromEntries(ratios(row));
    const ours = ['inline', 'named'].map((side) => `${spread(row.ours[side])}, **${times[side].toFixed(1)}×**`);
    return [row.name, ...Object.values(row.peers).map(spread), ...ours, `${row.target}×`];
  });
  const head = ['Measure', ...Object.keys(rows[0].peers), 'Inline', 'Named', 'Target'];
  return [head, head.map(() => '---'), ...lines].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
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
        return `${bar}<text x="${to + 5}" y="${y + place * 13 + 10}" font-size="11">${ratio.toFixed(1)}×</text>`;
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
