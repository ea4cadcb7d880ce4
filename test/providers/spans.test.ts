import { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-base';
import { google } from 'longhaul';
import { expect, test } from 'vitest';
import { scripted } from '../support/harness.js';
import { modelServer } from './helpers.js';

test.each([
  ['gcp.gemini', false],
  ['gcp.vertex_ai', true],
])('spans name the provider %s, as the conventions do', async (name, vertex) => {
  const exporter = new InMemorySpanExporter();
  const trace = new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).getTracer('test');
  const provider = google({ vertex, baseURL: (await modelServer(['ok'])).url, apiKey: 'test-key-1234' });
  await scripted([], { provider, observability: { trace } }).agent.send('go').final;
  const names = () => exporter.getFinishedSpans().map(({ attributes }) => attributes['gen_ai.provider.name']);
  await expect.poll(names).toEqual([name, name]);
});
