// Bars on a logarithmic scale, from the line that stands for the better peer.
import { times } from './report.mjs';
import { OURS, PLUGINS, POSTGRES_PEERS } from './sides.mjs';
import { ratioOf } from './targets.mjs';

const GROUPS = {
  "Times better than the better of Temporal's plugins": PLUGINS,
  'Times better than the better of DBOS and LangGraph': POSTGRES_PEERS,
};
const COLOURS = { inline: '#d9822b', named: '#2b6cd9' };
const [WIDTH, LABELS_END, ROW_HEIGHT] = [940, 310, 34];

/** Ratios beyond these bounds would leave the picture. Their labels still tell the truth. */
const x = (ratio) => Math.round(LABELS_END + 130 + Math.log2(Math.min(Math.max(ratio, 0.25), 128)) * 60);

function drawRow({ name, ratios }, y) {
  const bars = OURS.map((side, place) => {
    const [from, to] = [x(1), x(ratios[place])].sort((a, b) => a - b);
    const top = y + place * 13;
    const bar = `<rect x="${from}" y="${top}" width="${to - from}" height="12" fill="${COLOURS[side]}"/>`;
    return `${bar}<text x="${to + 5}" y="${top + 10}" font-size="11">${times(ratios[place])}</text>`;
  });
  return [`<text x="${LABELS_END}" y="${y + 17}" text-anchor="end">${name}</text>`, ...bars];
}

export function chart(rows) {
  const shapes = OURS.map(
    (side, place) => `<text x="${20 + place * 70}" y="24" fill="${COLOURS[side]}">■ ${side}</text>`,
  );
  let y = 0;
  for (const [title, peers] of Object.entries(GROUPS)) {
    const compared = rows
      .map((row) => ({ name: row.name, ratios: OURS.map((side) => ratioOf(row, side, peers)) }))
      .filter(({ ratios }) => ratios.every(Number.isFinite));
    shapes.push(
      `<text x="${x(1)}" y="${y + 24}" font-weight="bold">${title}</text>`,
      ...compared.flatMap((row, index) => drawRow(row, y + 44 + index * ROW_HEIGHT)),
      `<path d="M${x(1)} ${y + 38}v${compared.length * ROW_HEIGHT + 4}" stroke="#333"/>`,
    );
    y += 52 + compared.length * ROW_HEIGHT;
  }
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${y}" font-family="sans-serif" font-size="13">
<rect width="${WIDTH}" height="${y}" fill="#fff"/>
${shapes.join('\n')}
</svg>
`;
}
