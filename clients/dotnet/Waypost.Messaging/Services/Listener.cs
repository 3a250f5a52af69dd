using System.Diagnostics;
using Waypost.Messaging;
using Waypost.Messaging.Wire;

namespace Waypost.ServiceModel;

/// <summary>Runs one call. An exception fails it, and a <see cref="PoisonException"/> sets it aside.</summary>
internal delegate Task CallHandler(OperationContext context, CancellationToken stop);

/// <summary>
/// The workers of one endpoint. Each takes a batch and handles it in turn; the node keeps order by
/// giving a group's messages to one batch at a time.
/// </summary>
internal sealed class Listener(NodeConnection node, Action<string> log, Endpoint endpoint, Place place, Admission admission) : IDisposable
{
    private const int LargestBatch = 512;
    private const string Unreadable = "unreadable";

    /// <summary>A node gives a larger body only as a stream, which no host reads.</summary>
    private const long LargestWholeBody = 255 << 20;

    /// <summary>A batch grows while it takes less, so slow handlers get one call at a time.</summary>
    private static readonly TimeSpan BatchTime = TimeSpan.FromMilliseconds(20);
    private static readonly TimeSpan RetryPause = TimeSpan.FromMilliseconds(500);

    private readonly SemaphoreSlim _taking = new(1);
    private volatile int _batch = 1;
    private string? _trouble;

    /// <summary>One worker. It runs until it is stopped, or the queue cannot be read any more.</summary>
    public async Task WorkAsync(CallHandler handler, CancellationToken stop)
    {
        while (!stop.IsCancellationRequested)
        {
            try
            {
                await HandleBatchAsync(handler, await TakeAsync(handler, stop).ConfigureAwait(false), stop).ConfigureAwait(false);
            }
            catch (OperationCanceledException) when (stop.IsCancellationRequested)
            {
            }
        }
    }

    public void Dispose() => _taking.Dispose();

    private async Task<List<Delivery>> TakeAsync(CallHandler handler, CancellationToken stop)
    {
        await _taking.WaitAsync(stop).ConfigureAwait(false);
        try
        {
            var taken = await TakeWithBodiesIfPossibleAsync(stop).ConfigureAwait(false);
            _trouble = null;
            if (taken.Count == 0 || !taken[0].Alone)
            {
                return taken;
            }

            // A host may have died of this call. If that happens again, no other is to blame.
            await HandleBatchAsync(handler, taken, stop).ConfigureAwait(false);
        }
        catch (MessageQueueException error) when (error.MayPass || error.NodeCode is "unreachable" or "queue_faulted" or "disk_full")
        {
            if (_trouble != error.Message)
            {
                log($"waiting to receive from {endpoint.Address}: {_trouble = error.Message}");
            }

            await Task.Delay(RetryPause, stop).ConfigureAwait(false);
        }
        finally
        {
            _taking.Release();
        }

        return [];
    }

    /// <summary>A message over <see cref="LargestWholeBody"/> would block the queue, so it is taken without its body, to be set aside.</summary>
    private async Task<List<Delivery>> TakeWithBodiesIfPossibleAsync(CancellationToken stop)
    {
        var filter = endpoint.Ordered ? "&ordered=true" : "";
        try
        {
            return await node.TakeAsync(endpoint.Address, filter, _batch, Timeout.InfiniteTimeSpan, stop).ConfigureAwait(false);
        }
        catch (MessageQueueException error) when (error.NodeCode == "too_large" && place.IsHere)
        {
            return await node.TakeAsync(endpoint.Address, $"{filter}&streaming=true", 1, TimeSpan.Zero, stop).ConfigureAwait(false);
        }
    }

    private async Task HandleBatchAsync(CallHandler handler, List<Delivery> taken, CancellationToken stop)
    {
        if (taken.Count == 0)
        {
            return;
        }

        node.Leases.Keep(taken);
        try
        {
            var (clock, settles, goesOn) = (Stopwatch.StartNew(), new List<Settle>(), true);
            foreach (var delivery in taken)
            {
                // No call overtakes one that has failed.
                goesOn = goesOn && !stop.IsCancellationRequested;
                var settle = goesOn ? await HandleAsync(handler, delivery, stop).ConfigureAwait(false) : new(delivery.Lease!, Settle.Release);
                goesOn &= settle?.Verdict is not (Settle.Fail or Settle.Release);
                if (settle is not null)
                {
                    settles.Add(settle);
                }
            }

            _batch = goesOn && clock.Elapsed < BatchTime ? Math.Min(2 * taken.Count, LargestBatch) : 1;
            if (settles.Count > 0)
            {
                await node.Commits.SettleAsync(settles).ConfigureAwait(false);
            }
        }
        catch (MessageQueueException error)
        {
            log($"calls on {endpoint.Address} may be handled again: {error.Message}");
        }
        finally
        {
            node.Leases.Drop(taken);
        }
    }

    /// <summary>Returns the verdict, or null if it is committed already with what the handler sent.</summary>
    private async Task<Settle?> HandleAsync(CallHandler handler, Delivery delivery, CancellationToken stop)
    {
        // Another host has set the oversized message aside, and this one came without its body in its place.
        if (delivery is { Body: null, Size: > 0 and <= LargestWholeBody })
        {
            return new(delivery.Lease!, Settle.Release);
        }

        var context = OperationContext.Current = new(new Message(delivery, node, endpoint.Address, null), node);
        try
        {
            Admit(delivery);
            await handler(context, stop).ConfigureAwait(false);
            if (context.End() is not { } transaction)
            {
                return new(delivery.Lease!);
            }

            await transaction.CommitWithAsync(node, new(delivery.Lease!)).ConfigureAwait(false);
            return null;
        }
        catch (Exception error)
        {
            context.End()?.Dispose();
            return error is OperationCanceledException && stop.IsCancellationRequested ? new(delivery.Lease!, Settle.Release) : VerdictOn(delivery, error);
        }
    }

    private void Admit(Delivery delivery)
    {
        admission.Check(delivery);
        if (delivery.Size > LargestWholeBody)
        {
            throw new PoisonException($"the message has {delivery.Size} bytes, and a .NET host takes at most {LargestWholeBody}");
        }

        if (delivery.Size > endpoint.EffectiveMaxReceivedMessageSize)
        {
            throw new PoisonException(
                $"the message has {delivery.Size} bytes, and the endpoint takes {endpoint.EffectiveMaxReceivedMessageSize}; raise its maxReceivedMessageSize, then resend");
        }
    }

    private Settle VerdictOn(Delivery delivery, Exception error)
    {
        var text = error is PoisonException ? error.Message : $"{error.GetType().Name}: {error.Message}";

        // A system queue has no subqueues, and the reader of a subqueue would get again what is moved into it.
        if (error is not PoisonException || place.IsSystem || place.Subqueue == Unreadable)
        {
            log($"attempt {delivery.Attempts} at call {delivery.Id} on {endpoint.Address} failed: {error}");
            return new(delivery.Lease!, Settle.Fail, text);
        }

        log($"call {delivery.Id} on {endpoint.Address} is set aside: {text}");
        return place.Subqueue is null ? new(delivery.Lease!, "poison", text) : new(delivery.Lease!, "move") { Subqueue = Unreadable };
    }
}
