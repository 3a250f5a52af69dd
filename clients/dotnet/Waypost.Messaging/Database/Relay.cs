using System.Data.Common;
using System.Diagnostics;

namespace Waypost.Messaging;

/// <summary>The thread that moves an outbox's rows to the node. It outlasts any failure of either.</summary>
internal sealed class Relay : IDisposable
{
    /// <summary>Nothing tells of a <see cref="DbTransaction"/>'s commit, so the table is polled: soon after a send, and then ever less often.</summary>
    private static readonly TimeSpan ShortestPause = TimeSpan.FromMilliseconds(2), LongestPause = TimeSpan.FromSeconds(1);
    private static readonly TimeSpan RetryPause = TimeSpan.FromSeconds(2);

    private readonly Outbox _outbox;
    private readonly OutboxTable _table;
    private readonly MarkerQueue _markers;
    private readonly AutoResetEvent _wake = new(false);
    private readonly Stopwatch _sinceRetry = Stopwatch.StartNew();
    private readonly Thread _thread;
    private HashSet<string> _loggedHolds = [];
    private DbConnection? _connection;
    private volatile bool _isStopped;
    private volatile string? _trouble;

    /// <summary>A marker whose rows are known to be deleted.</summary>
    private string? _cleanMarkerId;

    public Relay(Outbox outbox, OutboxTable table, MarkerQueue markers)
    {
        (_outbox, _table, _markers) = (outbox, table, markers);
        _thread = Background.Start($"Waypost relay of {table.Name}", Run);
    }

    /// <summary>Why the last round failed.</summary>
    public string? Trouble => _trouble;

    public void Wake() => _wake.Set();

    /// <summary>A round that is still under way after the wait ends by itself.</summary>
    public void Stop(TimeSpan wait)
    {
        _isStopped = true;
        Wake();
        _thread.Join(wait);
    }

    public void Dispose() => Stop(_outbox.Node.Patience);

    private void Run()
    {
        var pause = ShortestPause;
        while (!_isStopped)
        {
            try
            {
                var hadWork = RunRound(new(_connection ??= _outbox.Database.Open()));
                _trouble = null;
                pause = hadWork || _wake.WaitOne(pause) ? ShortestPause : TimeSpan.FromTicks(Math.Min(2 * pause.Ticks, LongestPause.Ticks));
            }
            catch (MessageQueueException error) when (error.NodeCode == "lease_lost")
            {
                // The node has restarted or ended the turn, and has stored nothing of it.
            }
            catch (Exception error)
            {
                if (_trouble != error.Message)
                {
                    _outbox.Tell($"waiting: {_trouble = error.Message}");
                }

                Disconnect();
                Thread.Sleep(LongestPause);
            }
        }

        Disconnect();
    }

    private bool RunRound(Sql sql)
    {
        var retries = _sinceRetry.Elapsed >= RetryPause && HasHolds(sql);
        if (!retries && !_table.HasReady(sql))
        {
            return false;
        }

        var node = _outbox.Node;
        if (_markers.TakeTurn(node, sql) is not { } turn)
        {
            return true;
        }

        using var round = new RelayRound(node, sql, _table, turn);
        if (turn.MarkerId != _cleanMarkerId)
        {
            _table.Delete(sql, turn.Sent);
        }

        if (retries)
        {
            round.RetryHeld();
            _sinceRetry.Restart();
        }
        else
        {
            round.SendReady();
        }

        _cleanMarkerId = round.MarkerId;
        return true;
    }

    /// <summary>Also logs each new hold.</summary>
    private bool HasHolds(Sql sql)
    {
        _sinceRetry.Restart();
        var holds = _table.ReadHolds(sql);
        foreach (var hold in holds.Where(hold => hold.Error != "" && _loggedHolds.Add(hold.RefusedId)))
        {
            _outbox.Tell(hold.ToString());
        }

        _loggedHolds = [.. holds.Select(hold => hold.RefusedId)];
        return holds.Count > 0;
    }

    private void Disconnect()
    {
        try
        {
            Interlocked.Exchange(ref _connection, null)?.Dispose();
        }
        catch (DbException)
        {
            // A broken connection may fail to close, and is replaced all the same.
        }
    }
}
