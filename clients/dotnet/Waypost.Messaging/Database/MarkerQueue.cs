using System.Text.Json;
using Waypost.Messaging.Wire;
using static Waypost.Messaging.MessageQueue;

namespace Waypost.Messaging;

/// <summary>
/// Finds or makes the queue in which relays take <see cref="RelayTurn"/>s. A table of one row names it, and so
/// ties the outbox to one node: only there is it known what has been sent.
/// </summary>
internal sealed class MarkerQueue(string outboxTable, Action<string> log)
{
    /// <summary>A relay that dies costs the marker an attempt. This is the most that a queue allows.</summary>
    private const int Retries = 10_000;

    private readonly string _table = $"{outboxTable}_relay";

    public void Prepare(Sql sql) => sql.EnsureTable(_table, "id int NOT NULL PRIMARY KEY, node_name varchar(255) NOT NULL, queue_name varchar(64) NOT NULL");

    /// <summary>Null if it is not this relay's turn yet.</summary>
    public RelayTurn? TakeTurn(NodeConnection node, Sql sql)
    {
        var (owner, queue) = Read(sql);
        if (queue is null)
        {
            Create(node, sql, name => sql.Execute($"INSERT INTO {_table} (id, node_name, queue_name) VALUES (1, @p0, @p1)", Wait(node.NameAsync()), name));
            return TakeTurn(node, sql);
        }

        try
        {
            var turn = RelayTurn.Take(node, queue);
            if (turn is not null || Wait(node.GetAsync<QueueView>($"/v1/queues/{queue}", default)).Messages > 0)
            {
                return turn;
            }

            Wait(DeleteAsync(queue, node));
        }
        catch (MessageQueueException error) when (error.NodeCode == "queue_not_found")
        {
            if (Wait(node.NameAsync()) != owner)
            {
                throw new InvalidOperationException(
                    $"its messages leave through the node {owner}, so a relay must run there; if that node is gone for good, delete the row of {_table}");
            }
        }

        log($"the marker in {queue} is gone, so the last messages may be sent again");
        Create(node, sql, name => sql.Execute($"UPDATE {_table} SET queue_name = @p0 WHERE queue_name = @p1", name, queue));
        return null;
    }

    private (string? Node, string? Queue) Read(Sql sql) =>
        sql.Query(row => (row.GetString(0), row.GetString(1)), $"SELECT node_name, queue_name FROM {_table}").FirstOrDefault();

    /// <summary>Each attempt makes a queue of its own, so none ever holds two markers. The database chooses between rivals.</summary>
    private void Create(NodeConnection node, Sql sql, Action<string> record)
    {
        var (name, isRecorded) = ($"outbox-{Guid.NewGuid():N}", false);
        var settings = new { Label = $"The marker of the outbox {outboxTable}", Retries, AllowSend = new { Only = Array.Empty<string>() } };
        try
        {
            Wait(node.TryAsync<JsonElement>(HttpMethod.Post, "/v1/queues", new { name, settings }, default));
        }
        catch (MessageQueueException error) when (error.NodeCode == "forbidden")
        {
            // The node's text names this attempt's queue, so the relay would log it anew every second.
            throw new InvalidOperationException(
                "the token may not create the relay's queue; it needs send, receive and manage, and no --queues", error);
        }

        try
        {
            Wait(node.Commits.TransactAsync([RelayTurn.Marker(name, [])], []));
            record(name);
            isRecorded = Read(sql).Queue == name;
        }
        catch (System.Data.Common.DbException)
        {
            // A rival's row is no failure.
            var recorded = Read(sql).Queue;
            isRecorded = recorded == name;
            if (recorded is null)
            {
                throw;
            }
        }
        finally
        {
            if (!isRecorded)
            {
                Wait(DeleteAsync(name, node));
            }
        }
    }
}
