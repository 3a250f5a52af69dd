using System.Text.Json;

namespace Waypost.Messaging;

/// <summary>
/// Sends what a relay has read in one turn. A transaction that the node refuses is held in the table with
/// the later ones to its destinations, so that order is kept and other destinations go on.
/// </summary>
internal sealed class RelayRound(NodeConnection node, Sql sql, OutboxTable table, RelayTurn firstTurn) : IDisposable
{
    /// <summary>The transactions that the node has, and whose rows are not deleted yet.</summary>
    private readonly List<string> _sent = [];
    private readonly string _queue = firstTurn.Queue;
    private RelayTurn? _turn = firstTurn;

    /// <summary>The marker that this round took or wrote last.</summary>
    public string MarkerId { get; private set; } = firstTurn.MarkerId;

    /// <summary>Gives each refused transaction another try.</summary>
    public void RetryHeld()
    {
        foreach (var id in table.ReadHolds(sql).Select(hold => hold.RefusedId).Distinct())
        {
            if (!HasTurn())
            {
                break;
            }

            table.Read(sql, [id]).ForEach(refused => TrySend([refused]));
        }

        DeleteSent();
        table.ReleaseHeld(sql);
    }

    public void SendReady()
    {
        // Holds are read first: if another relay ends one in between, the rows that it frees are read too.
        var (holds, pending) = (table.ReadHolds(sql), table.ReadReady(sql));
        var most = pending.Count;
        HoldStopped(pending, holds);
        while (pending.Count > 0 && HasTurn())
        {
            // A commit has one seed for its ids, which counts from its first message.
            var run = pending.Take(most).TakeWhile((one, index) => index == 0 || !one.HasKnownIds).ToList();
            if (TrySend(run))
            {
                pending.RemoveRange(0, run.Count);
                most = Math.Max(most, 2 * run.Count);
            }
            else if (run.Count > 1)
            {
                most = run.Count / 2;
            }
            else
            {
                pending.RemoveAt(0);
                holds.AddRange(run[0].Destinations.Select(destination => new Hold(destination, run[0].Id, run[0].Number, "")));
                HoldStopped(pending, holds);
            }
        }

        DeleteSent();
    }

    public void Dispose() => _turn?.Dispose();

    private void HoldStopped(List<StoredTransaction> pending, List<Hold> holds)
    {
        var refusedIds = new Dictionary<StoredTransaction, string>();
        foreach (var transaction in pending)
        {
            if (holds.Find(hold => hold.Stops(transaction)) is { } first)
            {
                refusedIds[transaction] = first.RefusedId;
                holds.AddRange(transaction.Destinations.Select(destination => new Hold(destination, first.RefusedId, transaction.Number, "")));
            }
        }

        foreach (var behind in refusedIds.GroupBy(pair => pair.Value, pair => pair.Key.Id))
        {
            table.HoldBehind(sql, behind.Key, [.. behind]);
        }

        pending.RemoveAll(refusedIds.ContainsKey);
    }

    /// <summary>False once another relay has sent, since what this round has read may be among that.</summary>
    private bool HasTurn() => (_turn ??= RelayTurn.Take(node, _queue))?.MarkerId == MarkerId;

    /// <summary>A single transaction that is refused is held.</summary>
    private bool TrySend(List<StoredTransaction> run)
    {
        try
        {
            var ids = run.ConvertAll(one => one.Id);
            MarkerId = _turn!.Send([.. run.SelectMany(one => one.Envelopes())], _sent.Concat(ids), run[0].HasKnownIds ? run[0].Id : null);
            _sent.AddRange(ids);
            _turn.Dispose();
            _turn = null;
            return true;
        }
        catch (Exception error) when (error is JsonException or MessageQueueException { IsRefusal: true, NodeCode: not "lease_lost" })
        {
            if (run.Count == 1)
            {
                table.HoldRefused(sql, run[0].Id, error is JsonException ? $"its rows are incomplete or were changed: {error.Message}" : error.Message);
            }

            return false;
        }
    }

    private void DeleteSent()
    {
        table.Delete(sql, _sent);
        _sent.Clear();
    }
}
