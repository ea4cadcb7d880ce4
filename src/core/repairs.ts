/**
 * A change that made a model take a request which it had refused. It applies to that model's later requests, and never
 * to the stored conversation. `message` is a message's id, and `index` counts the files or the results in it.
 */
export type Repair =
  /** One file becomes a note. */
  | { type: 'file'; message: string; index: number }
  /** So does every file up to this one. */
  | { type: 'filesThrough'; message: string; index: number }
  /** Replies up to this one lose what only their provider reads, such as signed reasoning. */
  | { type: 'continuityThrough'; message: string }
  /** One tool result becomes a note. */
  | { type: 'result'; message: string; index: number }
  /** A message's text becomes a note, and its calls lose their arguments. */
  | { type: 'text'; message: string }
  /** A reply and its results become one note. */
  | { type: 'step'; message: string }
  /** Every message up to this one is left out, except the one that opened the turn. */
  | { type: 'messagesThrough'; message: string }
  /** `spec` is the fingerprint of the tool, so that the repair lapses when the tool changes. */
  | { type: 'simpleTool' | 'noTool'; name: string; spec: string }
  /** Only the prompt asks for the output schema of this fingerprint. */
  | { type: 'noOutputSchema'; schema: string }
  /** A request that asks for this `maxOutputTokens` gets a lower one, which leaves room for its conversation. */
  | { type: 'outputLimit'; asked: number; tokens: number };

/** `neededAt` is when the model last refused the request without it. */
export type KeptRepair = Repair & { model: string; neededAt: number };
