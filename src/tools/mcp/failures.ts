/** The server provably did not get the request, so it is safe to send it again on a new connection. */
export class NotDelivered extends Error {}

/** The request may have reached the server, and no answer will come. */
export class AnswerLost extends Error {}

/** The server turned the request down with an HTTP status, before any tool saw it. */
export class Refused extends Error {}
