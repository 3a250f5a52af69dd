using System.Runtime.CompilerServices;
using System.Transactions;

namespace Tests;

/// <summary>What a program sees of transactions, as in System.Messaging.</summary>
public sealed class TransactionTests : Fixture
{
    public void Only_an_automatic_operation_looks_at_a_scope()
    {
        using var queue = Orders();
        using (new TransactionScope())
        {
            Contains("Waypost.Outbox", Fails(MessageQueueErrorCode.TransactionUsage, () => queue.Send("x", "label", MessageQueueTransactionType.Automatic)));
            Fails(MessageQueueErrorCode.TransactionUsage, () => new ChannelFactory<ISink<int>>(new Endpoint("orders")).CreateChannel().Take(1));
            queue.Send(1);
            queue.Send(2, MessageQueueTransactionType.Single);
            using var own = Begin();
            queue.Send(3, own);
            own.Commit();
            Equal(1, queue.Receive(MessageQueueTransactionType.Single).Body);
            using var outside = new TransactionScope(TransactionScopeOption.Suppress);
            queue.Send(4, MessageQueueTransactionType.Automatic);
        }

        Equal(new[] { 2, 3, 4 }, queue.GetAllMessages().Select(message => message.Body));
    }

    public void A_peek_passes_over_what_a_transaction_holds_and_wakes_when_it_returns()
    {
        using var queue = Orders();
        queue.SendBatch(["held", "free"]);
        using var transaction = Begin();
        var held = queue.Receive(transaction);
        Equal(new[] { "free" }, queue.GetAllMessages().Select(message => message.Body));
        Throws<InvalidOperationException>(() => queue.PeekById(held.Id));
        Equal("free", queue.ReceiveById(queue.Peek().Id).Body);
        Fails(MessageQueueErrorCode.IOTimeout, () => queue.Peek(TimeSpan.Zero));
        var waiting = queue.BeginPeek(Patience);
        transaction.Abort();
        Equal("held", queue.EndPeek(waiting).Body);
    }

    public void An_enumerator_starts_again_after_its_end_and_shows_nothing_that_has_gone()
    {
        using var queue = Orders();
        queue.Send("aborted");
        using var messages = queue.GetMessageEnumerator2();
        True(messages.MoveNext());
        using (var transaction = Begin())
        {
            queue.Receive(transaction);
        }

        queue.Send("purged");
        True(messages.MoveNext() && !messages.MoveNext(TimeSpan.FromMilliseconds(10)) && messages.MoveNext());
        Equal("aborted", messages.Current.Body);
        using var cursor = queue.CreateCursor();
        queue.Peek(TimeSpan.Zero, cursor, PeekAction.Current);
        queue.Purge();
        True(!messages.MoveNext());
        Fails(MessageQueueErrorCode.MessageAlreadyReceived, () => queue.Peek(TimeSpan.Zero, cursor, PeekAction.Current));
    }

    public void An_id_is_there_right_after_a_send_and_is_the_one_that_arrives()
    {
        var (shop, hq) = Pair();
        var (here, there) = (shop.Create("orders"), hq.Create("orders"));
        var (request, reminder, late) = (new Message("request"), new Message("reminder"), new Message("late"));
        using var transaction = Begin();
        here.Send(request, transaction);
        var aborted = request.Id;
        transaction.Abort();

        transaction.Begin();
        new MessageQueue(@"hq\private$\orders").Send(request, transaction);
        reminder.CorrelationId = request.Id;
        here.Send(reminder, transaction);
        var early = new[] { request.Id, reminder.Id };
        transaction.Commit();
        Equal(early, new[] { there.Receive(Patience).Id, here.ReceiveByCorrelationId(request.Id).Id });
        True(!early.Contains(aborted));

        transaction.Begin();
        here.Send(late, transaction);
        var committing = transaction.CommitAsync();
        Equal(late.Id, here.Receive(Patience).Id);
        committing.Wait();
    }

    public void Messages_know_their_transaction_and_its_first_and_last_for_their_queue()
    {
        using var queue = Orders();
        using var other = MessageQueue.Create("other");
        using var transaction = Begin();
        foreach (var target in new[] { queue, other, queue, queue })
        {
            target.Send("together", transaction);
        }

        transaction.Commit();
        queue.Send(queue.Peek());
        var all = queue.GetAllMessages().Concat(other.GetAllMessages()).ToList();
        Equal(new[] { "True False", "False False", "False True", "True True", "True True" }, all.Select(one => $"{one.IsFirstInTransaction} {one.IsLastInTransaction}"));
        Equal(new[] { true, true, true, false, true }, all.Select(one => one.TransactionId == all[0].TransactionId));
        True(all.All(one => one.Headers.Count == 0));
    }

    public void A_receive_in_a_scope_returns_unless_the_scope_commits()
    {
        using var queue = Orders();
        queue.SendBatch([1, 2]);
        foreach (var commits in new[] { false, true })
        {
            using var scope = new TransactionScope();
            Equal(1, queue.Receive(TimeSpan.Zero, MessageQueueTransactionType.Automatic).Body);
            Equal(2, queue.ReceiveById(queue.Peek().Id, MessageQueueTransactionType.Automatic).Body);
            Equal(2, queue.GetCount());
            if (commits)
            {
                scope.Complete();
            }
        }

        Equal(0, queue.GetCount());
    }

    public void A_receive_returns_if_the_database_fails_its_commit()
    {
        using var queue = Orders();
        queue.Send("kept");
        var scope = new TransactionScope();
        queue.Receive(MessageQueueTransactionType.Automatic);
        Transaction.Current!.EnlistVolatile(new FailingDatabase(), EnlistmentOptions.None);
        scope.Complete();
        Throws<TransactionAbortedException>(scope.Dispose);
        Equal("kept", queue.Receive(Patience).Body);
    }

    public void A_forgotten_transaction_ends_when_it_is_collected()
    {
        using var queue = Orders();
        queue.Send("forgotten");
        ReceiveAndForget(queue);
        Eventually(() =>
        {
            GC.Collect();
            return queue.GetAllMessages().Length == 1;
        });
        Equal(1, queue.Receive().Attempts);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    private static void ReceiveAndForget(MessageQueue queue) => queue.Receive(Begin());

    private static MessageQueueTransaction Begin()
    {
        var transaction = new MessageQueueTransaction();
        transaction.Begin();
        return transaction;
    }

    private sealed class FailingDatabase : IEnlistmentNotification
    {
        public void Prepare(PreparingEnlistment preparingEnlistment) => preparingEnlistment.ForceRollback();

        public void Commit(Enlistment enlistment) => enlistment.Done();

        public void Rollback(Enlistment enlistment) => enlistment.Done();

        public void InDoubt(Enlistment enlistment) => enlistment.Done();
    }
}
