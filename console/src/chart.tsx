import { formatCost } from '../../src/core/usage.js';
import type { Step } from './feed.js';

const MOST_BARS = 150;
const FEWEST_BARS = 24;

/** With more steps than bars, a bar shows the highest of its steps. */
function Bars({ name, values, format }: { name: string; values: number[]; format: (value: number) => string }) {
  const size = Math.ceil(values.length / MOST_BARS);
  const bars = Array.from({ length: Math.ceil(values.length / size) }, (_, index) =>
    Math.max(...values.slice(index * size, (index + 1) * size)),
  );
  const top = Math.max(...bars);
  const caption = `${name}: last ${format(values.at(-1)!)}, highest ${format(top)}`;
  return (
    <figure>
      <svg
        role="img"
        aria-label={caption}
        viewBox={`0 0 ${Math.max(FEWEST_BARS, bars.length)} 100`}
        preserveAspectRatio="none"
      >
        {bars.map((value, index) => (
          <rect
            key={index}
            x={index}
            width={0.8}
            y={100 - (value / (top || 1)) * 100}
            height={(value / (top || 1)) * 100}
          >
            <title>{`Step ${index * size + 1}: ${format(value)}`}</title>
          </rect>
        ))}
      </svg>
      <figcaption>{caption}</figcaption>
    </figure>
  );
}

export function Chart({ steps }: { steps: Step[] }) {
  if (!steps.length) return null;
  const costs = steps.flatMap(({ cost }) => cost ?? []);
  return (
    <div class="charts">
      <Bars
        name="Context per step"
        values={steps.map(({ tokens }) => tokens)}
        format={(tokens) => `${tokens.toLocaleString('en')} tokens`}
      />
      {costs.length === steps.length ? (
        <Bars name="Cost per step" values={costs} format={formatCost} />
      ) : (
        <figure>
          <figcaption>
            Cost unknown: set the agent's <code>prices</code>.
          </figcaption>
        </figure>
      )}
    </div>
  );
}
