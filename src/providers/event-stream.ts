// Reads server-sent events for the Anthropic and OpenAI APIs. Their SDKs can too, at several times the cost a token.
import { StringDecoder } from 'node:string_decoder';
import { createParser, type EventSourceMessage } from 'eventsource-parser';
import type { StreamEvent } from '../core/provider.js';
import type { Channel } from '../platform/channel.js';
import type { Decoder, Ending, Transport } from './exchange.js';

/** Gives the event in a frame, or `undefined` to skip it. Throws if the frame reports an error. */
export type FrameParser<WireEvent> = (frame: EventSourceMessage) => WireEvent | undefined;

/** Lets an SDK make the request and throw its refusal, and takes the body of a reply for ourselves. */
export async function bodyOfReply(
  transport: Transport,
  ask: (fetch: typeof globalThis.fetch) => Promise<Response>,
): Promise<Channel<Uint8Array>> {
  let taken: Channel<Uint8Array> | undefined;
  await ask(
    transport.fetcher((body) => {
      taken = body;
      return null;
    }),
  );
  return taken!;
}

/** Cuts bytes into frames, and gives their events to the decoder of an API. */
export class EventStreamDecoder<WireEvent> implements Decoder<Uint8Array> {
  readonly #text = new StringDecoder();
  readonly #frames: EventSourceMessage[] = [];
  readonly #parser = createParser({ onEvent: (frame) => this.#frames.push(frame) });
  #hasBegun = false;

  constructor(
    readonly parse: FrameParser<WireEvent>,
    readonly api: Decoder<WireEvent>,
  ) {}

  read(bytes: Uint8Array): Iterable<StreamEvent> {
    const text = this.#text.write(bytes);
    this.#parser.feed(this.#hasBegun ? text : text.replace(/^\uFEFF/, ''));
    this.#hasBegun ||= text !== '';
    return this.#readFrames();
  }

  end(): Ending | undefined {
    // The parser holds back a last "\r", which a "\n" might have followed. This lets it go, and adds no blank line.
    this.#parser.feed(':\n');
    const last = [...this.#readFrames()];
    const ending = this.api.end();
    return ending && [...last, ...ending];
  }

  /** One by one, so that the counts which come with a failure are seen before it. */
  *#readFrames(): Iterable<StreamEvent> {
    for (let frame = this.#frames.shift(); frame; frame = this.#frames.shift()) {
      const event = this.parse(frame);
      if (event !== undefined) yield* this.api.read(event);
    }
  }
}
