/** The server provably did not get the request, so it is safe to send it again on a new connection. */
export class NotDelivered extends Error {}

/** The request may have reached the server, and no answer will come. */
export class AnswerLost extends Error {}
