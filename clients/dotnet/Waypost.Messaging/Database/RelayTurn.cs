using System.Text;
using Waypost.Messaging.Wire;
using static Waypost.Messaging.MessageQueue;

namespace Waypost.Messaging;

/// <summary>
/// The right to send an outbox's rows: a lease on the one message, the marker, in the outbox's own queue.
/// The marker lists the transactions that were sent last. A send replaces it in the same commit of the node,
/// so rows that outlive their send are known for as long as need be, and a relay that has lost its lease cannot send.
/// </summary>
internal sealed class RelayTurn : IDisposable
{
    private const string Label = "outbox marker";

    private static readonly TimeSpan LongestWait = TimeSpan.FromSeconds(1);

    private readonly NodeConnection _node;
    private readonly List<Delivery> _marker;
    private bool _hasEnded;

    private RelayTurn(NodeConnection node, string queue, List<Delivery> marker)
    {
        (_node, Queue, _marker) = (node, queue, marker);
        node.Leases.Keep(marker);
    }

    public string Queue { get; }

    public string MarkerId => _marker[0].Id;

    /// <summary>The transactions that the node has, and whose rows may still be in the table.</summary>
    public string[] Sent => Encoding.ASCII.GetString(_marker[0].Body ?? []).Split(['\n'], StringSplitOptions.RemoveEmptyEntries);

    public static Envelope Marker(string queue, IEnumerable<string> sent) =>
        new() { To = queue, Label = Label, BodyBase64 = Encoding.ASCII.GetBytes(string.Join("\n", sent)) };

    /// <summary>Null if no marker is free.</summary>
    public static RelayTurn? Take(NodeConnection node, string queue)
    {
        var marker = Wait(node.TakeAsync(queue, NodeConnection.Query("label", Label), 1, LongestWait, default));
        return marker.Count == 0 ? null : new(node, queue, marker);
    }

    /// <summary>Ends the turn, unless the node refuses. Returns the id of the new marker.</summary>
    public string Send(List<Envelope> messages, IEnumerable<string> sent, string? idSeed)
    {
        var ids = Wait(_node.Commits.TransactAsync([.. messages, Marker(Queue, sent)], [new(_marker[0].Lease!)], idSeed));
        _hasEnded = true;
        return ids.Last()!;
    }

    public void Dispose()
    {
        _node.Leases.Drop(_marker);
        if (!_hasEnded)
        {
            _hasEnded = true;
            Wait(_node.Commits.SettleAsync([new(_marker[0].Lease!, Settle.Release)]));
        }
    }
}
