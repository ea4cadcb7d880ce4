import { agUi } from './ag-ui.js';
import { aiSdk } from './ai-sdk.js';
import type { Protocol } from './protocol.js';

export type { Protocol, ProtocolTurn } from './protocol.js';

export const protocols: Protocol[] = [agUi, aiSdk];
