// @ts-check
// The JSON that the server sends. Go's package view defines each field.
// An empty Go list may arrive as null.

/**
 * @typedef {"Healthy"|"Progressing"|"Degraded"|"Failed"|"Idle"|"NotRun"|"Unknown"|"Unplaced"} Health
 * @typedef {{group?: string, kind: string, namespace?: string, name: string}} Ref
 * @typedef {{ready: number, desired: number}} Replicas
 * @typedef {{total: number, free: number}} Capacity
 * @typedef {{severity: "Error"|"Warning", object: Ref, member?: string, reason: string, message: string}} Problem
 * @typedef {{name: string, health: Health, message?: string, version?: string, connection: string,
 *   labels?: Record<string, string>, taints?: string[], drained?: boolean, paused?: boolean, nodes: number,
 *   milliCPU: Capacity, memoryBytes: Capacity, staleSince?: string, behindSince?: string}} Member
 * @typedef {{member: string, health: Health, replicas?: Replicas, stale?: boolean, leaving?: boolean, frozen?: boolean,
 *   behind?: string, outdated?: boolean, owesRun?: boolean, revision?: number, images?: string[]}} Copy
 * @typedef {Ref & {health: Health, boundBy?: Ref, replicas?: Replicas, copies: Copy[]?}} Workload
 * @typedef {Ref & {type: string, health: Health, providers: string[]?, consumers: string[]?,
 *   blocked?: string[], hosts?: string[], addresses?: string[]}} Service
 * @typedef {{name: string, description?: string, labels?: Record<string, string>, members: string[]?, available: number}} Location
 * @typedef {{name: string, health: Health, phase: string, location?: string, member?: string, namespaces: string[]?}} Placement
 * @typedef {{name: string, revision: number, state: string, reason?: string, message?: string}} StageMember
 * @typedef {{name: string, state: string, message?: string, members: StageMember[]}} Stage
 * @typedef {Ref & {policy: Ref, phase: string, health: Health, message?: string, revision: number, goodRevision?: number,
 *   stage?: string, stages: Stage[]}} Rollout
 * @typedef {Ref & {member: string, message: string}} Pending a removal or an owed Job
 * @typedef {{member: string, chosen: boolean, replicas?: Replicas, stale?: boolean, why: string}} Verdict
 * @typedef {{object: Ref, health: Health, summary: string, members: Verdict[]?, problems?: Problem[],
 *   notes?: {title: string, lines: string[]?}[], next?: {why: string, command: string}[]}} Explanation
 */

/**
 * @template T
 * @typedef {{items: T[], number: number, offset: number, matches: number}} Page
 */

/**
 * @typedef {{hubError?: string, namespaces: string[], members: Member[], locations: Location[],
 *   totals: {problems: number, workloads: number, healthyWorkloads: number, replicas: Replicas},
 *   problems: Page<Problem>, workloads: Page<Workload>, services: Page<Service>, placements: Page<Placement>,
 *   rollouts: Page<Rollout>, owed: Page<Pending>, removals: Page<Pending>}} Screen
 */

export {};
