using System.Diagnostics;

namespace Waypost.Messaging.Wire;

/// <summary>Renews the leases of the messages that this program holds.</summary>
internal sealed class Leases(NodeConnection node)
{
    /// <summary>After a program dies, its messages return within this time.</summary>
    public static readonly TimeSpan Length = TimeSpan.FromSeconds(30);

    private static readonly TimeSpan Pause = TimeSpan.FromSeconds(5);

    private readonly HashSet<List<Delivery>> _held = [];
    private bool _isRenewing;

    /// <summary>The list must not change until it is dropped.</summary>
    public void Keep(List<Delivery> taken)
    {
        lock (_held)
        {
            _held.Add(taken);
            if (!_isRenewing)
            {
                _isRenewing = true;
                _ = Task.Run(RenewAsync);
            }
        }
    }

    public void Drop(List<Delivery> taken)
    {
        lock (_held)
        {
            _held.Remove(taken);
        }
    }

    private async Task RenewAsync()
    {
        while (true)
        {
            await Task.Delay(Pause).ConfigureAwait(false);
            List<Delivery>[] held;
            lock (_held)
            {
                held = [.. _held];
                _isRenewing = held.Length > 0;
            }

            if (held.Length == 0)
            {
                return;
            }

            try
            {
                // The messages of one receive share a deadline, and its last is settled last.
                var renewal = new { Leases = held.Select(taken => taken.Last().Lease), Lease = Length };
                await node.TryAsync<object>(HttpMethod.Post, "/v1/renew", renewal, default).ConfigureAwait(false);
            }
            catch (MessageQueueException error)
            {
                // A lease that is lost shows when its message is settled.
                Trace.TraceWarning($"Waypost could not renew its leases: {error.Message}");
            }
        }
    }
}
