// The parts of the API's answers that the console reads. /openapi.json describes them in full.

/**
 * @typedef {"all" | {only: string[]}} Machines
 *
 * @typedef {{send: boolean, receive: boolean, manage: boolean, queues: ?string[]}} Rights
 *
 * @typedef {object} Identity
 * @property {string} machine
 * @property {?{name: string, rights: Rights}} token Null for a local caller, who has every right.
 * @property {?string} local_caller
 *
 * @typedef {{id: string, duplicate: boolean}} Sent
 *
 * @typedef {object} Settings
 * @property {string} label
 * @property {number} retries
 * @property {number} retry_cycles
 * @property {string} retry_delay
 * @property {string} on_error
 * @property {?number} quota_bytes
 * @property {boolean} journal
 * @property {?number} journal_bytes
 * @property {?string} journal_age
 * @property {boolean} ordered
 * @property {Machines} allow_send
 * @property {Machines} allow_read
 *
 * @typedef {{name: string, messages: number, bytes: number, oldest_at: ?string}} Subqueue
 * @typedef {{id: string, kind: string, error: ?string, consumer: ?string, until: ?string}} Blocker
 * @typedef {{program: string, reason: ?string, since: string}} Outage
 *
 * @typedef {object} Queue
 * @property {string} name
 * @property {Settings} settings
 * @property {number} messages
 * @property {number} ready
 * @property {number} leased
 * @property {number} held
 * @property {boolean} faulted
 * @property {number} retrying
 * @property {number} poison
 * @property {number} bytes
 * @property {?string} oldest_at
 * @property {Subqueue[]} subqueues
 * @property {number} waiting_consumers
 * @property {Blocker[]} blockers
 * @property {Outage[]} outages
 * @property {boolean} has_contract
 * @property {number} arrived_total
 * @property {number} settled_total
 *
 * @typedef {object} Lane
 * @property {string} to
 * @property {string} host Taken from `to`.
 * @property {string} queue Taken from `to`.
 * @property {number} priority
 * @property {number} messages
 * @property {number} bytes
 * @property {?string} oldest_at
 * @property {string} state
 * @property {string} kind
 * @property {string} reason
 * @property {?string} since
 * @property {?string} next_try
 * @property {?string} last_progress
 * @property {?{sent_bytes: number, total_bytes: number}} transfer
 * @property {number} delivered_total
 * @property {?Copies} copies
 *
 * @typedef {object} Copies What another machine has stored and not finished with.
 * @property {number} kept
 * @property {number} kept_bytes
 * @property {?string} oldest_kept_at
 * @property {number} unprotected
 *
 * @typedef {object} Peer
 * @property {string} name
 * @property {?string} address
 * @property {string[]} aliases
 * @property {boolean} blocked
 * @property {?string} transport
 * @property {?string} remote
 * @property {?number} round_trip_ms
 * @property {?string} since
 * @property {?string} problem
 * @property {number} waiting
 *
 * @typedef {{metered: boolean, compress: boolean, rate: ?string, min_priority: ?number}} Terms
 *
 * @typedef {object} PeerLink
 * @property {string} name
 * @property {Terms} terms Those in force.
 * @property {Terms} own_terms
 * @property {Terms} peer_terms
 * @property {number} sent_bytes
 * @property {number} received_bytes
 *
 * @typedef {object} Machine A machine of the fleet. Its counts are null until it has reported.
 * @property {string} name
 * @property {"faulty" | "overdue" | "off" | "invited" | "ok"} state
 * @property {string[]} problems
 * @property {boolean} linked
 * @property {?string} last_seen
 * @property {string} expected_within
 * @property {string[]} groups
 * @property {number} waiting
 * @property {?string} reported_at
 * @property {?string} version
 * @property {?number} queued
 * @property {?number} outgoing
 * @property {?string} oldest_outgoing_at
 * @property {?number} poison
 * @property {?number} dead_letters
 * @property {?number} message_bytes
 * @property {?number} free_disk_bytes
 * @property {?boolean} managed
 * @property {number} sent_bytes
 * @property {number} received_bytes
 *
 * @typedef {{name: string, state: string, count: ?number, error: ?string}} OrderProgress
 * @typedef {{id: number, action: string, by: string, given_at: string, machines: OrderProgress[]}} Order
 *
 * @typedef {{at: string, kind: string, text: string}} Happening
 *
 * @typedef {{kind: string, host: ?string, queue: ?string, messages: ?number}} ProblemDetail
 *
 * @typedef {object} Status
 * @property {string} version
 * @property {string} started_at
 * @property {string} now
 * @property {number} disk_bytes
 * @property {Peer[]} peers
 * @property {string[]} problems
 * @property {ProblemDetail[]} problem_details In the order of `problems`.
 * @property {Record<string, number>} problem_counts
 * @property {Happening[]} incidents
 *
 * @typedef {object} Message
 * @property {string} id
 * @property {string} from
 * @property {string} label
 * @property {string} sent_at
 * @property {number} attempts
 * @property {number} size
 * @property {string} cursor
 * @property {string} [error]
 * @property {string} [destination]
 * @property {string} [class] Why it is a dead letter or a receipt.
 * @property {boolean} [outcome_unknown]
 * @property {boolean} [possibly_doubled]
 * @property {string} [content_type]
 * @property {Record<string, string>} [headers]
 * @property {Happening[]} [events]
 * @property {string} [body]
 * @property {string} [body_base64]
 * @property {string} [body_start_base64]
 *
 * @typedef {object} Sighting
 * @property {string} place
 * @property {"queued" | "outgoing" | "stored"} whereabouts
 * @property {string} why
 * @property {Message} message
 *
 * @typedef {object} Place Where messages lie.
 * @property {string} [host] Set for outgoing messages.
 * @property {string} [queue] With any subqueue. Left out for all that goes to `host`.
 *
 * @typedef {object} Schema
 * @property {string} [$ref]
 * @property {string | string[]} [type]
 * @property {string} [format]
 * @property {string} [description]
 * @property {unknown[]} [enum]
 * @property {unknown} [const]
 * @property {Schema[]} [allOf]
 * @property {Schema[]} [anyOf]
 * @property {Schema[]} [oneOf]
 * @property {number} [minimum]
 * @property {number} [maximum]
 * @property {number} [exclusiveMinimum]
 * @property {number} [exclusiveMaximum]
 * @property {string} [pattern]
 * @property {number} [minLength]
 * @property {number} [maxLength]
 * @property {Schema | boolean} [items]
 * @property {Schema[]} [prefixItems]
 * @property {number} [minItems]
 * @property {number} [maxItems]
 * @property {Record<string, Schema>} [patternProperties]
 * @property {Schema | boolean} [additionalProperties]
 * @property {Record<string, Schema>} [properties]
 * @property {string[]} [required]
 *
 * @typedef {{name: string, required: boolean, schema: Schema}} Argument
 * @typedef {{name: string, description?: string, arguments: Argument[]}} Operation
 *
 * @typedef {object} Contract
 * @property {string} name
 * @property {string} [description]
 * @property {Operation[]} operations
 * @property {Record<string, Schema>} [$defs]
 *
 * @typedef {object} Page
 * @property {string} title
 * @property {Element} element
 * @property {() => void} [refresh] Called whenever the node has been asked again.
 * @property {() => void} [close] Called when another page takes its place.
 */

export {};
