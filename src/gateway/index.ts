export type { AccessRequest, Authorize, GatewayAction, Grant } from './access.js';
export { createGateway, type Gateway, type GatewayOptions } from './gateway.js';
export type { GatewayLimits } from './limits.js';
