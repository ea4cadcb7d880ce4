// A typed answer about a file: node examples/extract.js README.md
import { Agent, anthropic, Instruct, loadFile } from 'longhaul';
import { z } from 'zod';

const instruct = new Instruct({
  prompt: 'Describe this file for {{ audience }}.',
  schema: z.object({ title: z.string(), topics: z.array(z.string()) }),
}).withInput('audience', 'a new colleague');
instruct.addFile(await loadFile(process.argv[2]));

const result = await new Agent({ provider: anthropic(), model: 'claude-sonnet-5-5' }).send(instruct).final;
if (!result.ok) throw new Error(result.error.message);
console.log(`${result.response.title}: ${result.response.topics.join(', ')}`);
